package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"unsafe"
)

type fileRequest struct {
	User, Path           string
	Privileged           bool              // ignores permissions, though what it makes is still the user's
	Detailed             bool              // stat, list
	AttributePrefix      string            // which extended attributes those show, and write replaces
	Attributes           map[string]string // write
	Depth                int               // list: how many levels of folders to go into
	Destination          string            // move
	Name                 string            // unpack: what to call the archive's root, if Path is a folder
	PathBytes, NameBytes []byte            // stand for Path and Name where those are not UTF-8, which JSON cannot carry
	ListsLosses          bool              // pack: names what cannot be read, and goes on
	Recursive            bool              // watch
}

// Keeps file calls off the first thread, which Go cannot discard.
func init() { runtime.LockOSThread() }

// asUser runs a file operation with its user's rights, on a thread that is discarded afterwards.
func asUser(operation func(*call, fileRequest) error) func(*call) error {
	return handle(func(c *call, request fileRequest) error {
		user, err := findAccount(request.User)
		if err != nil {
			return err
		}
		runtime.LockOSThread()
		groups := append(user.credential.Groups, user.credential.Gid)
		syscall.RawSyscall(syscall.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(&groups[0])), 0)
		if err := setFileIDs(uintptr(user.credential.Uid), uintptr(user.credential.Gid)); err != nil {
			return err
		}
		if request.Privileged {
			regainCapabilities()
		}
		if request.PathBytes != nil {
			request.Path, request.Name = string(request.PathBytes), string(request.NameBytes)
		}
		request.Path, request.Destination = user.resolve(request.Path), user.resolve(request.Destination)
		return operation(c, request)
	})
}

// setFileIDs changes only this thread. gVisor has no setfsuid, and goes by the effective ids.
func setFileIDs(uid, gid uintptr) error {
	if !underGVisor {
		syscall.RawSyscall(syscall.SYS_SETFSGID, gid, 0, 0)
		syscall.RawSyscall(syscall.SYS_SETFSUID, uid, 0, 0)
		return nil
	}
	const unchanged = ^uintptr(0)
	_, _, errno := syscall.RawSyscall(syscall.SYS_SETRESGID, unchanged, gid, unchanged)
	if errno == 0 {
		_, _, errno = syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, uid, unchanged)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// regainCapabilities undoes what setFileIDs took from this thread.
func regainCapabilities() {
	header := struct{ version, pid uint32 }{version: 0x20080522}
	var sets [2]struct{ effective, permitted, inheritable uint32 }
	syscall.RawSyscall(syscall.SYS_CAPGET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0)
	for i := range sets {
		sets[i].effective = sets[i].permitted
	}
	syscall.RawSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0)
}

func statFile(c *call, request fileRequest) error {
	info, err := describer(request)(request.Path)
	if err != nil {
		return err
	}
	return c.reply(info)
}

func listFiles(c *call, request fileRequest) error {
	if err := listFolder(c, describer(request), request.Path, request.Depth); err != nil {
		return err
	}
	return c.send(frameData, nil)
}

func listFolder(c *call, describe func(string) (fileInfo, error), folder string, depth int) error {
	// The dot makes it fail on a FIFO, which would otherwise block the open.
	entries, err := os.ReadDir(folder + "/.")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		info, err := describe(path)
		if err != nil {
			continue
		}
		if err := c.reply(info); err != nil {
			return err
		}
		if depth > 0 && entry.IsDir() {
			listFolder(c, describe, path, depth-1)
		}
	}
	return nil
}

func makeFolder(c *call, request fileRequest) error {
	_, absent := os.Stat(request.Path)
	if err := os.MkdirAll(request.Path, 0o755); err != nil {
		return err
	}
	return c.reply(map[string]bool{"made": absent != nil})
}

func moveFile(c *call, request fileRequest) error {
	if _, err := os.Lstat(request.Path); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(request.Destination), 0o755); err != nil {
		return err
	}
	if err := os.Rename(request.Path, request.Destination); err != nil {
		return err
	}
	return c.reply(empty{})
}

func removeFile(c *call, request fileRequest) error {
	if err := os.RemoveAll(request.Path); err != nil {
		return err
	}
	return c.reply(empty{})
}

func readFile(c *call, request fileRequest) error {
	file, err := openRegular(request.Path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return c.sendStream(func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}

func writeFile(c *call, request fileRequest) error {
	if err := os.MkdirAll(filepath.Dir(request.Path), 0o755); err != nil {
		return err
	}
	return c.receiveStream(func(r io.Reader) error {
		if err := rewriteFile(request.Path, r); err != nil {
			return err
		}
		return replaceAttributes(request.Path, request.AttributePrefix, request.Attributes)
	})
}

func openRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|syscall.O_NONBLOCK, 0o644)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, failure{path + " is not a regular file", fs.ErrInvalid}
	}
	return file, nil
}
