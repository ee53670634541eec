package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// No guest touches new memory faster than this, so the next look can wait for as long as the free memory lasts.
	fillBytesPerSecond = 2 << 30
	leastLookInterval  = 20 * time.Millisecond
	// A killed process's memory comes back a little later, and no second process should die for it.
	releaseLooks = 100
)

var ownKills atomic.Int64

var processStarted = make(chan empty, 1)

func wakeMemoryGuard() {
	select {
	case processStarted <- empty{}:
	default:
	}
}

// memoryKills changes whenever a process is killed for want of memory.
func memoryKills() string {
	if underGVisor {
		return strconv.FormatInt(ownKills.Load(), 10)
	}
	counters, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := bytes.Cut(counters, []byte("\noom_kill "))
	count, _, _ := bytes.Cut(rest, []byte("\n"))
	return string(count)
}

func memoryBytes() (total, free int64) {
	var info syscall.Sysinfo_t
	syscall.Sysinfo(&info)
	return int64(info.Totalram) * int64(info.Unit), int64(info.Freeram) * int64(info.Unit)
}

// freeBytes does not count the pages of mapped files as used, since the host can evict them. gVisor's quick figure does.
func freeBytes() int64 {
	total, free := memoryBytes()
	if free > 0 {
		return free
	}
	figures, _ := os.ReadFile("/proc/meminfo")
	// At most the mapped pages are free. The count of the others lags a little, so it can only lower that.
	if free = bytesIn(figures, "Mapped"); free > total-bytesIn(figures, "AnonPages") {
		free = total - bytesIn(figures, "AnonPages")
	}
	if free < total/16 {
		return 0
	}
	return free
}

func bytesIn(figures []byte, name string) (count int64) {
	_, rest, _ := bytes.Cut(figures, []byte("\n"+name+":"))
	fmt.Sscan(string(rest), &count)
	return count << 10
}

// guardMemory kills the largest process when memory runs out, as Linux does. gVisor would go on until the host killed
// the whole guest.
func guardMemory() {
	for {
		// A guest with no process but this one costs the host nothing.
		if syscall.Kill(-1, 0) == syscall.ESRCH {
			<-processStarted
		}
		free := freeBytes()
		if free == 0 {
			killLargest()
		}
		time.Sleep(leastLookInterval + time.Duration(float64(free)/fillBytesPerSecond*float64(time.Second)))
	}
}

func killLargest() {
	pid := largestProcess("/proc")
	if pid == 0 {
		return
	}
	ownKills.Add(1)
	syscall.Kill(pid, syscall.SIGKILL)
	for look := 0; look < releaseLooks; look++ {
		if freeBytes() > 0 || residentPages("/proc", pid) == 0 && look >= releaseLooks/10 {
			return
		}
		time.Sleep(leastLookInterval)
	}
}

// largestProcess gives 0 if there is none but init.
func largestProcess(proc string) (largest int) {
	entries, _ := os.ReadDir(proc)
	most := 0
	for _, entry := range entries {
		if pid, _ := strconv.Atoi(entry.Name()); pid > 1 {
			if pages := residentPages(proc, pid); pages > most {
				largest, most = pid, pages
			}
		}
	}
	return largest
}

func residentPages(proc string, pid int) (resident int) {
	sizes, _ := os.ReadFile(fmt.Sprintf("%s/%d/statm", proc, pid))
	var whole int
	fmt.Sscan(string(sizes), &whole, &resident)
	return resident
}
