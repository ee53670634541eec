package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"
)

const (
	ioctlAddEntropy = 0x40085203 // RNDADDENTROPY
	ioctlReseed     = 0x5207     // RNDRESEEDCRNG
)

type syncRequest struct{ Entropy []byte }

// syncGuest mends what a snapshot leaves wrong: a late clock, and randomness that every clone shares.
func syncGuest(c *call, request syncRequest) error {
	if err := reseed(request.Entropy); err != nil {
		return fmt.Errorf("reseeding: %w", err)
	}
	// The time comes last and apart, since the request may have waited long for a guest that was just waking.
	for {
		if err := c.reply(empty{}); err != nil {
			return err
		}
		_, stamp, err := c.receive()
		if err != nil || len(stamp) != 8 {
			return nil
		}
		now := syscall.NsecToTimeval(int64(binary.BigEndian.Uint64(stamp)) * int64(time.Millisecond))
		if err := syscall.Settimeofday(&now); err != nil {
			return fmt.Errorf("setting the clock: %w", err)
		}
	}
}

func reseed(entropy []byte) error {
	random, err := os.OpenFile("/dev/urandom", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer random.Close()
	var pool struct {
		bits, length int32
		data         [64]byte
	}
	pool.length = int32(copy(pool.data[:], entropy))
	pool.bits = pool.length * 8
	if err := ioctl(random.Fd(), ioctlAddEntropy, unsafe.Pointer(&pool)); err != nil {
		return err
	}
	return ioctl(random.Fd(), ioctlReseed, nil)
}
