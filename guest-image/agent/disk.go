package main

import "syscall"

// flushDisk makes the disk whole without the memory.
func flushDisk(c *call, _ empty) error {
	syscall.Sync()
	return c.reply(empty{})
}

func measureDisk(c *call, _ empty) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs("/", &disk); err != nil {
		return err
	}
	block := uint64(disk.Bsize)
	return c.reply(map[string]uint64{"totalBytes": disk.Blocks * block, "freeBytes": disk.Bfree * block})
}
