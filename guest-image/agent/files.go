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
	User, Path string
	Name       string // unpack: what to call the archive's root, if Path is a folder
	Recursive  bool   // watch
}

type fileInfo struct {
	Name       string `json:"name"`
	Type       string `json:"type"`
	Size       int64  `json:"size"`
	Mode       uint32 `json:"mode"`
	UID        uint32 `json:"uid"`
	GID        uint32 `json:"gid"`
	ModifiedMs int64  `json:"modifiedMs"`
	Target     string `json:"target,omitempty"`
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
		syscall.RawSyscall(syscall.SYS_SETFSGID, uintptr(user.credential.Gid), 0, 0)
		syscall.RawSyscall(syscall.SYS_SETFSUID, uintptr(user.credential.Uid), 0, 0)
		request.Path = user.resolve(request.Path)
		return operation(c, request)
	})
}

func describe(path string) (fileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return fileInfo{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	described := fileInfo{info.Name(), "other", info.Size(), stat.Mode & 0o7777, stat.Uid, stat.Gid, info.ModTime().UnixMilli(), ""}
	switch info.Mode().Type() {
	case 0:
		described.Type = "file"
	case fs.ModeDir:
		described.Type = "directory"
	case fs.ModeSymlink:
		described.Type = "symlink"
		described.Target, _ = os.Readlink(path)
	}
	return described, nil
}

func statFile(c *call, request fileRequest) error {
	info, err := describe(request.Path)
	if err != nil {
		return err
	}
	return c.reply(info)
}

func listFiles(c *call, request fileRequest) error {
	// The dot makes it fail on a FIFO, which would otherwise block the open.
	entries, err := os.ReadDir(request.Path + "/.")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if info, err := describe(filepath.Join(request.Path, entry.Name())); err == nil {
			c.reply(info)
		}
	}
	return c.send(frameData, nil)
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
	file, err := openRegular(request.Path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer file.Close()
	return c.receiveStream(func(r io.Reader) error {
		_, err := io.Copy(file, r)
		return err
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
