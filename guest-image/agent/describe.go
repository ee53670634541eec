package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// ext4 keeps all of a file's extended attributes in one block.
const maxAttributeBytes = 4096

type fileInfo struct {
	Name       string       `json:"name"`
	Type       string       `json:"type"`
	Size       int64        `json:"size"`
	Mode       uint32       `json:"mode"`
	UID        uint32       `json:"uid"`
	GID        uint32       `json:"gid"`
	ModifiedMs int64        `json:"modifiedMs"`
	Target     string       `json:"target,omitempty"`
	Details    *fileDetails `json:"details,omitempty"`
}

// What takes more than one system call to learn.
type fileDetails struct {
	Path       string            `json:"path"`
	Owner      string            `json:"owner"`
	Group      string            `json:"group"`
	Attributes map[string]string `json:"attributes"`
	// Where a link leads in the end, unless it dangles.
	Resolved     string `json:"resolved,omitempty"`
	ResolvedType string `json:"resolvedType,omitempty"`
}

// describer reads the names of users and groups once, however many files it is asked about.
func describer(request fileRequest) func(path string) (fileInfo, error) {
	if !request.Detailed {
		return describe
	}
	owners, groups := readTable("/etc/passwd", 7), readTable("/etc/group", 4)
	return func(path string) (fileInfo, error) {
		info, err := describe(path)
		if err != nil {
			return info, err
		}
		details := fileDetails{Path: path, Owner: nameOf(owners, info.UID), Group: nameOf(groups, info.GID)}
		details.Attributes = readAttributes(path, request.AttributePrefix)
		if info.Type == "symlink" {
			details.Resolved, _ = filepath.EvalSymlinks(path)
			resolved, _ := describe(details.Resolved)
			details.ResolvedType = resolved.Type
		}
		info.Details = &details
		return info, nil
	}
}

func describe(path string) (fileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return fileInfo{}, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	described := fileInfo{info.Name(), "other", info.Size(), stat.Mode & 0o7777, stat.Uid, stat.Gid, info.ModTime().UnixMilli(), "", nil}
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

func nameOf(table [][]string, id uint32) string {
	for _, fields := range table {
		if parseID(fields[2]) == id {
			return fields[0]
		}
	}
	return strconv.Itoa(int(id))
}

// readAttributes gives the extended attributes that start with prefix, named without it.
func readAttributes(path, prefix string) map[string]string {
	attributes, buffer := map[string]string{}, make([]byte, maxAttributeBytes)
	length, err := syscall.Listxattr(path, buffer)
	if err != nil || prefix == "" {
		return attributes
	}
	for _, name := range strings.Split(string(buffer[:length]), "\x00") {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		if length, err := syscall.Getxattr(path, name, buffer); err == nil {
			attributes[name[len(prefix):]] = string(buffer[:length])
		}
	}
	return attributes
}

func replaceAttributes(path, prefix string, attributes map[string]string) error {
	for name := range readAttributes(path, prefix) {
		syscall.Removexattr(path, prefix+name)
	}
	for name, value := range attributes {
		if err := syscall.Setxattr(path, prefix+name, []byte(value), 0); err != nil {
			return &fs.PathError{Op: "setting an attribute of", Path: path, Err: err}
		}
	}
	return nil
}
