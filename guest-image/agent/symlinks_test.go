package main

import (
	"io/fs"
	"os"
	"strconv"
	"testing"
	"time"
)

func TestOnlySymlinksAndTheirFoldersAreCopied(t *testing.T) {
	lower, upper, then := t.TempDir(), t.TempDir(), time.Unix(1e9, 0)
	os.MkdirAll(lower+"/a/b", 0o755)
	os.Mkdir(lower+"/plain", 0o755)
	os.WriteFile(lower+"/a/file", nil, 0o644)
	os.Symlink("../file", lower+"/a/b/link")
	os.Chmod(lower+"/a", 0o750|fs.ModeSetgid)
	os.Chtimes(lower+"/a", then, then)

	copySymlinks(lower, upper)
	if target, _ := os.Readlink(upper + "/a/b/link"); target != "../file" {
		t.Errorf("the link leads to %q", target)
	}
	if info, _ := os.Stat(upper + "/a"); info.Mode() != fs.ModeDir|fs.ModeSetgid|0o750 || !info.ModTime().Equal(then) {
		t.Errorf("the folder is %v, of %v", info.Mode(), info.ModTime())
	}
	for _, path := range []string{"/plain", "/a/file"} {
		if _, err := os.Lstat(upper + path); err == nil {
			t.Errorf("%s was copied", path)
		}
	}
}

func TestAnImagesLinksCannotTakeAllOfTheDisksInodes(t *testing.T) {
	lower, upper := t.TempDir(), t.TempDir()
	for i := 0; i <= maxCopiedSymlinks; i++ {
		must(t, os.Symlink("a", lower+"/"+strconv.Itoa(i)))
	}
	copySymlinks(lower, upper)
	if copies, _ := os.ReadDir(upper); len(copies) != maxCopiedSymlinks {
		t.Fatalf("%d links were copied", len(copies))
	}
}
