package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"
)

// From linux/fcntl.h and linux/falloc.h.
const (
	atWorkingFolder  = -100  // AT_FDCWD
	atFollowLink     = 0x400 // AT_SYMLINK_FOLLOW
	allocateKeepSize = 1     // FALLOC_FL_KEEP_SIZE
)

// A new file has a name with this prefix for the moment before it takes an old one's.
const passingPrefix = ".outkey-new-"

var copyBuffers = sync.Pool{New: func() any { return new([streamFrameBytes]byte) }}

// rewriteFile gives a file new bytes. One that exists keeps its owner, its mode and its links.
func rewriteFile(path string, content io.Reader) error {
	if _, err := os.Lstat(path); err != nil {
		return replaceFile(path, content, 0o644, time.Now())
	}
	return overwriteFile(path, content)
}

// replaceFile puts a new file in the place of whatever file or link is there.
func replaceFile(path string, content io.Reader, mode uint32, modified time.Time) error {
	staged, err := stage(filepath.Dir(path))
	if err != nil {
		// A user may be able to write a file but not its folder, and not every file system has files without names.
		if err := overwriteFile(path, content); err != nil {
			return err
		}
		return setModeAndTime(path, mode, modified)
	}
	defer staged.discard()
	buffer := copyBuffers.Get().(*[streamFrameBytes]byte)
	defer copyBuffers.Put(buffer)
	// As a plain writer, since a file would bring a small buffer of its own.
	if _, err := io.CopyBuffer(struct{ io.Writer }{staged}, content, buffer[:]); err != nil {
		return err
	}
	if err := syscall.Fchmod(int(staged.Fd()), mode); err != nil {
		return pathError("chmod", path, err)
	}
	if err := staged.moveTo(path); err != nil {
		return err
	}
	return setModified(path, modified, 0)
}

// createFile is the quicker way for a small file in a new folder. Its bytes wait in `whole`, which has their size.
func createFile(path string, content io.Reader, whole []byte, mode uint32, modified time.Time) error {
	if _, err := io.ReadFull(content, whole); err != nil {
		return err
	}
	if _, err := content.Read(nil); err != io.EOF {
		return err
	}
	file, err := openDescriptor(path, syscall.O_WRONLY|syscall.O_CREAT|syscall.O_EXCL)
	if err != nil {
		return replaceFile(path, bytes.NewReader(whole), mode, modified)
	}
	defer syscall.Close(int(file))
	if err = file.write(whole); err == nil {
		err = syscall.Fchmod(int(file), mode)
	}
	if err != nil {
		os.Remove(path)
		return pathError("write", path, err)
	}
	return setModified(path, modified, 0)
}

// linkFile makes path another name of first.
func linkFile(first, path string) error {
	// Renaming one name of a file to another does nothing, and would leave the passing name behind.
	source, _ := os.Lstat(first)
	if old, err := os.Lstat(path); err == nil && os.SameFile(source, old) {
		return nil
	}
	return takeName(path, func(name string) error { return os.Link(first, name) })
}

func overwriteFile(path string, content io.Reader) error {
	// A refusal should not wait for the whole transfer.
	if file, err := openRegular(path, os.O_WRONLY); err == nil {
		file.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	staged, err := stage(filepath.Dir(path))
	if err != nil {
		if staged, err = stage(os.TempDir()); err != nil {
			return err
		}
	}
	defer staged.discard()
	size, err := io.Copy(staged, content)
	if err != nil {
		return err
	}
	file, err := openRegular(path, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	defer file.Close()
	// The room is taken first, so that a full disk cannot stop the copy halfway.
	if err := syscall.Fallocate(int(file.Fd()), allocateKeepSize, 0, size); err == syscall.ENOSPC {
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	// As a plain writer, since the files of /proc and /sys take nothing but write calls.
	if _, err := io.Copy(struct{ io.Writer }{file}, io.NewSectionReader(staged, 0, size)); err != nil {
		return err
	}
	if info, err := file.Stat(); err == nil && info.Size() > size {
		return file.Truncate(size)
	}
	return nil
}

// takeName has create make a file at path, or beside it and then in its place. A folder is never replaced.
func takeName(path string, create func(name string) error) error {
	err := create(path)
	if !errors.Is(err, fs.ErrExist) {
		return err
	}
	passing := filepath.Join(filepath.Dir(path), fmt.Sprintf("%s%d", passingPrefix, syscall.Gettid()))
	os.Remove(passing)
	if err := create(passing); err != nil {
		return err
	}
	if err := syscall.Rename(passing, path); err != nil {
		os.Remove(passing)
		return &fs.PathError{Op: "replace", Path: path, Err: err}
	}
	return nil
}

func linkUnnamed(file *os.File, name string) error {
	from, _ := syscall.BytePtrFromString(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	to, err := syscall.BytePtrFromString(name)
	if err != nil {
		return err
	}
	here := atWorkingFolder
	_, _, errno := syscall.Syscall6(syscall.SYS_LINKAT, uintptr(here), uintptr(unsafe.Pointer(from)), uintptr(here), uintptr(unsafe.Pointer(to)), atFollowLink, 0)
	if errno != 0 {
		return &fs.PathError{Op: "create", Path: name, Err: errno}
	}
	return nil
}

// isStaging tells the events of a file that is on its way in. The kernel calls one without a name "#" and a number.
func isStaging(kind, path string) bool {
	name := filepath.Base(path)
	if (kind == "write" || kind == "chmod") && strings.TrimRight(name, "0123456789") == "#" {
		_, err := os.Lstat(path)
		return err != nil
	}
	return strings.HasPrefix(name, passingPrefix)
}
