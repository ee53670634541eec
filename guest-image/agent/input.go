package main

import (
	"encoding/binary"
	"os"
	"sync"
)

const (
	sequenceBytes = 4
	maxWriters    = 1024
	controlD      = 4
)

// An input is a process's stdin. Each writer numbers its frames, so that it can send one again after a pause.
type input struct {
	sync.Mutex
	file     *os.File
	terminal bool
	applied  map[string]uint32
}

// receiveInput answers each frame with whether stdin is closed. A frame with a number and no data ends the input.
func receiveInput(c *call, request struct{ ID, Writer string }) error {
	p, err := findProcess(request.ID)
	if err != nil {
		return err
	}
	for {
		_, frame, err := c.receive()
		if err != nil || len(frame) < sequenceBytes {
			return nil
		}
		err = p.input.apply(request.Writer, binary.BigEndian.Uint32(frame), frame[sequenceBytes:])
		c.reply(map[string]bool{"closed": err != nil})
	}
}

func (in *input) apply(writer string, sequence uint32, data []byte) (err error) {
	in.Lock()
	defer in.Unlock()
	if sequence <= in.applied[writer] {
		return nil
	}
	if in.applied == nil || len(in.applied) > maxWriters {
		in.applied = map[string]uint32{}
	}
	in.applied[writer] = sequence
	switch {
	case len(data) > 0:
		_, err = in.file.Write(data)
	case in.terminal:
		// Closing a terminal would hang it up.
		_, err = in.file.Write([]byte{controlD})
	default:
		in.close()
	}
	return err
}

// close takes no lock, so that it ends a write that is blocked.
func (in *input) close() {
	in.file.Close()
}
