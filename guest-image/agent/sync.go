package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

const (
	ioctlAddEntropy = 0x40085203 // RNDADDENTROPY
	ioctlReseed     = 0x5207     // RNDRESEEDCRNG
	limitProcesses  = 6          // RLIMIT_NPROC
)

// What this agent does that the first one did not. A guest keeps its agent for life, so the host must ask.
var capabilities = []string{
	"whole-files",  // write and unpack change a file only once all of it has come
	"output-limit", // all kept output shares one limit
	"exact-trees",  // pack and unpack keep byte names, hard links, modes and times, and name what is lost
}

type syncRequest struct {
	Entropy      []byte
	Machine      string
	MaxProcesses uint64
}

// The machine that we last found ourselves on. Another one means that we were restored.
var current struct {
	sync.Mutex
	machine string
}

// syncGuest mends what a snapshot leaves wrong: a late clock, randomness that every clone shares, and dead connections.
// Under gVisor only the connections need it, and the host resets those.
func syncGuest(c *call, request syncRequest) error {
	if !underGVisor {
		if err := reseed(request.Entropy); err != nil {
			return fmt.Errorf("reseeding: %w", err)
		}
		if err := noteMachine(c, request.Machine); err != nil {
			return fmt.Errorf("resetting connections: %w", err)
		}
	}
	// Commands inherit the limit. It does not bind root, so a fork bomb cannot take our threads.
	if limit := request.MaxProcesses; limit > 0 {
		syscall.Setrlimit(limitProcesses, &syscall.Rlimit{Cur: limit, Max: limit})
	}
	// The time comes last and apart, since the request may have waited long for a guest that was just waking.
	for {
		if err := c.reply(map[string][]string{"capabilities": capabilities}); err != nil {
			return err
		}
		_, stamp, err := c.receive()
		if err != nil || len(stamp) != 8 {
			return nil
		}
		if underGVisor {
			continue
		}
		now := syscall.NsecToTimeval(int64(binary.BigEndian.Uint64(stamp)) * int64(time.Millisecond))
		if err := syscall.Settimeofday(&now); err != nil {
			return fmt.Errorf("setting the clock: %w", err)
		}
	}
}

func noteMachine(c *call, machine string) error {
	current.Lock()
	defer current.Unlock()
	if current.machine == machine {
		return nil
	}
	current.machine = machine
	return resetConnections(c.conn)
}

func reseed(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	var pool struct {
		bits, length int32
		data         [64]byte
	}
	pool.length = int32(copy(pool.data[:], entropy))
	pool.bits = pool.length * 8
	if err := ioctl(random.Fd(), ioctlAddEntropy, unsafe.Pointer(&pool)); err != nil {
		return err
	}
	return ioctl(random.Fd(), ioctlReseed, nil)
}
