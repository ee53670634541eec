package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
	"unsafe"
)

const (
	rootDevice = "/dev/vda"
	diskDevice = "/dev/vdb"
	deviceWait = 30 * time.Second
	noDevices  = syscall.MS_NOSUID | syscall.MS_NODEV
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

// The sandbox's own disk lies over the root image that every sandbox shares. Discards give the host back the space of
// deleted files.
var rootMounts = []mount{
	{rootDevice, "/image", "erofs", syscall.MS_RDONLY, ""},
	{diskDevice, "/disk", "ext4", syscall.MS_NOATIME, "noinit_itable,discard"},
	{"overlay", "/next", "overlay", syscall.MS_NOATIME, "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"},
}

var systemMounts = []mount{
	{"proc", "/proc", "proc", noDevices, ""},
	{"sysfs", "/sys", "sysfs", noDevices, ""},
	{"cgroup2", "/sys/fs/cgroup", "cgroup2", noDevices, ""},
	{"devtmpfs", "/dev", "devtmpfs", syscall.MS_NOSUID, ""},
	{"devpts", "/dev/pts", "devpts", syscall.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"},
	{"tmpfs", "/dev/shm", "tmpfs", noDevices, "mode=1777"},
	{"mqueue", "/dev/mqueue", "mqueue", noDevices, ""},
	{"tmpfs", "/run", "tmpfs", noDevices, "mode=755"},
	{"tmpfs", "/run/lock", "tmpfs", noDevices, "mode=1777"},
}

// boot takes the guest from its initramfs to a running system.
func boot() (link, error) {
	if underGVisor {
		return bootUnderGVisor()
	}
	for _, step := range []func() error{loadModules, mountRoot, mountSystem} {
		if err := step(); err != nil {
			return link{}, err
		}
	}
	return raiseLink()
}

// The image build numbers the modules so that each follows those that it needs.
func loadModules() error {
	paths, _ := filepath.Glob("/modules/*.ko")
	for _, path := range paths {
		image, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		var noOptions byte
		_, _, errno := syscall.Syscall(syscall.SYS_INIT_MODULE,
			uintptr(unsafe.Pointer(&image[0])), uintptr(len(image)), uintptr(unsafe.Pointer(&noOptions)))
		if errno != 0 {
			return fmt.Errorf("loading %s: %w", path, errno)
		}
		os.Remove(path)
	}
	return nil
}

func mountRoot() error {
	if err := mountAll(mount{"devtmpfs", "/dev", "devtmpfs", 0, ""}); err != nil {
		return err
	}
	for deadline := time.Now().Add(deviceWait); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(diskDevice); err == nil {
			break
		}
	}
	if err := mountAll(rootMounts[:2]...); err != nil {
		return err
	}
	os.Mkdir("/disk/upper", 0o755)
	os.Mkdir("/disk/work", 0o755)
	if err := mountAll(rootMounts[2:]...); err != nil {
		return err
	}
	if err := os.Chdir("/next"); err != nil {
		return err
	}
	if err := syscall.Mount(".", "/", "", syscall.MS_MOVE, ""); err != nil {
		return err
	}
	return syscall.Chroot(".")
}

func mountSystem() error {
	if err := mountAll(systemMounts...); err != nil {
		return err
	}
	tuneSystem()
	return syscall.Sethostname([]byte("sandbox"))
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		os.MkdirAll(m.target, 0o755)
		if err := syscall.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mounting %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}
