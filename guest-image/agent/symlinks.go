package main

// gVisor's overlay cannot copy a symbolic link up, so one of the image's could never be renamed, given away or touched,
// and neither could its folder. A new disk therefore starts with its own copy of each.

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Each copy takes an inode of the guest's disk.
const maxCopiedSymlinks = 10_000

type symlinkCopier struct {
	lower, upper string
	// These are the folders that were made, by their path in either layer.
	folders map[string]fs.FileInfo
}

// copySymlinks skips whatever it cannot copy, which then stays usable in the image.
func copySymlinks(lower, upper string) {
	c := symlinkCopier{lower, upper, map[string]fs.FileInfo{}}
	count := 0
	filepath.WalkDir(lower, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() != fs.ModeSymlink {
			return nil
		}
		if count++; count > maxCopiedSymlinks {
			return syscall.EMLINK
		}
		c.copyLink(path[len(lower):], entry)
		return nil
	})
	// This comes last, since each new entry changes its folder's time.
	for path, info := range c.folders {
		setModified(upper+path, info.ModTime(), 0)
	}
}

func (c symlinkCopier) copyLink(path string, entry fs.DirEntry) {
	info, err := entry.Info()
	target, _ := os.Readlink(c.lower + path)
	if err != nil || !c.copyFolder(filepath.Dir(path)) || os.Symlink(target, c.upper+path) != nil {
		return
	}
	c.copyOwner(path, info)
	setModified(c.upper+path, info.ModTime(), atNoFollow)
}

func (c symlinkCopier) copyFolder(path string) bool {
	if _, isMade := c.folders[path]; isMade || path == "/" {
		return true
	}
	info, err := os.Lstat(c.lower + path)
	if err != nil || !c.copyFolder(filepath.Dir(path)) || os.Mkdir(c.upper+path, 0o700) != nil {
		return false
	}
	c.folders[path] = info
	c.copyOwner(path, info)
	os.Chmod(c.upper+path, info.Mode())
	return true
}

func (c symlinkCopier) copyOwner(path string, info fs.FileInfo) {
	stat := info.Sys().(*syscall.Stat_t)
	os.Lchown(c.upper+path, int(stat.Uid), int(stat.Gid))
}
