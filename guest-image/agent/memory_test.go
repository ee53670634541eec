package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestLargestProcessIsNeverInit(t *testing.T) {
	proc := t.TempDir()
	add := func(name, sizes string) {
		os.Mkdir(filepath.Join(proc, name), 0o755)
		os.WriteFile(filepath.Join(proc, name, "statm"), []byte(sizes), 0o644)
	}
	add("1", "9000 9000 0")
	add("self", "9000 9000 0")
	add("4", "0 0 0")
	if pid := largestProcess(proc); pid != 0 {
		t.Errorf("with only init and a zombie, it chose %d", pid)
	}
	add("7", "8000 10 0")
	add("12", "500 400 0")
	if pid := largestProcess(proc); pid != 12 {
		t.Errorf("it chose %d, and not the one with most resident pages", pid)
	}
}
