package main

// Under gVisor there are no modules or devices to set up, and the kernel has the host's clock and randomness.

import (
	"fmt"
	"math"
	"os"
	"syscall"
)

var underGVisor = os.Getenv("outkey_kernel") == "gvisor"

// gVisor answers sync(2) by syncing each file that is open. A folder among them makes ext4 commit its whole journal.
var openDisk *os.File

// bootUnderGVisor finds the root image at /image and the sandbox's own disk at /disk, and lays one over the other.
func bootUnderGVisor() (link, error) {
	if os.Mkdir("/disk/upper", 0o755) == nil {
		copySymlinks("/image", "/disk/upper")
	}
	os.Mkdir("/disk/work", 0o755)
	var err error
	if openDisk, err = os.Open("/disk/work"); err != nil {
		return link{}, err
	}
	total, _ := memoryBytes()
	const tree = syscall.MS_BIND | syscall.MS_REC
	if err := mountAll(
		mount{"overlay", "/next", "overlay", syscall.MS_NOATIME, "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work"},
		mount{"/proc", "/next/proc", "", tree, ""},
		mount{"/sys", "/next/sys", "", tree, ""},
		mount{"/dev", "/next/dev", "", tree, ""},
	); err != nil {
		return link{}, err
	}
	if err := enterRoot("/next"); err != nil {
		return link{}, fmt.Errorf("changing the root: %w", err)
	}
	// The default size is half of the host's memory.
	size := fmt.Sprintf(",size=%d", total/2)
	if err := mountAll(
		mount{"tmpfs", "/dev/shm", "tmpfs", noDevices, "mode=1777" + size},
		mount{"mqueue", "/dev/mqueue", "mqueue", noDevices, ""},
		mount{"tmpfs", "/run", "tmpfs", noDevices, "mode=755" + size},
		mount{"tmpfs", "/run/lock", "tmpfs", noDevices, "mode=1777" + size},
	); err != nil {
		return link{}, err
	}
	tuneSystem()
	emptyStagingFolder()
	// The host's limit on the kernel's own files is not meant for the guest's sparse ones.
	syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: math.MaxUint64, Max: math.MaxUint64})
	go guardMemory()
	l, err := readLink()
	if err == nil {
		l.writeResolver()
	}
	return l, err
}

// A process under chroot could make no user namespace.
func enterRoot(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	if err := syscall.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := syscall.Unmount(".", syscall.MNT_DETACH); err != nil {
		return err
	}
	return os.Chdir("/")
}
