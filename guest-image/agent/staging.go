package main

// A file's new bytes wait in a file without a name until all have come. The kernel frees such a file when it is
// closed, and after a crash, so a transfer that breaks off changes nothing and leaves nothing.

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// From linux/fcntl.h.
const openUnnamed = 0x400000 | syscall.O_DIRECTORY // O_TMPFILE

// gVisor has no files without names. There they wait in this folder, which each boot empties.
const stagingFolder = "/var/lib/outkey/staging"

type stagedFile struct {
	*os.File
	path string // empty if it has no name
}

// stage makes a file as if in folder, which settles whether the user may, and the file's group.
func stage(folder string) (stagedFile, error) {
	if !underGVisor {
		file, err := os.OpenFile(folder, os.O_RDWR|openUnnamed, 0o600)
		return stagedFile{File: file}, err
	}
	file, err := os.CreateTemp(folder, passingPrefix+"*")
	if err != nil {
		return stagedFile{}, err
	}
	// On another file system, it waits where it is.
	if aside := filepath.Join(stagingFolder, filepath.Base(file.Name())); syscall.Rename(file.Name(), aside) == nil {
		return stagedFile{file, aside}, nil
	}
	return stagedFile{file, file.Name()}, nil
}

// moveTo puts the file in the place of whatever file or link is at path.
func (s *stagedFile) moveTo(path string) error {
	if s.path == "" {
		return takeName(path, func(name string) error { return linkUnnamed(s.File, name) })
	}
	// A second link would not do: gVisor cannot run a file once the name that it first knew is gone.
	if err := syscall.Rename(s.path, path); err != nil {
		return &fs.PathError{Op: "replace", Path: path, Err: err}
	}
	s.path = ""
	return nil
}

func (s *stagedFile) discard() {
	s.Close()
	if s.path != "" {
		os.Remove(s.path)
	}
}

func emptyStagingFolder() {
	os.RemoveAll(stagingFolder)
	os.MkdirAll(stagingFolder, 0o755)
	syscall.Chmod(stagingFolder, syscall.S_ISVTX|0o733)
}
