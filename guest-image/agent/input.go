package main

import (
	"os"
	"sync"
)

// An input counts what a process was given, so that the host knows where to go on after a broken connection.
type input struct {
	sync.Mutex
	file     *os.File
	received int64
}

type inputStatus struct {
	Offset int64 `json:"offset"`
	Closed bool  `json:"closed"`
}

// receiveInput reports the offset at first and after each frame. An empty frame ends the input.
func receiveInput(c *call, request processRequest) error {
	p, err := findProcess(request.ID)
	if err != nil {
		return err
	}
	for status := p.input.write(nil); ; {
		if err := c.reply(status); err != nil {
			return err
		}
		_, data, err := c.receive()
		if err != nil {
			return nil
		}
		if len(data) == 0 {
			p.input.close()
		}
		status = p.input.write(data)
	}
}

func (in *input) write(data []byte) inputStatus {
	in.Lock()
	defer in.Unlock()
	n, err := in.file.Write(data)
	in.received += int64(n)
	return inputStatus{in.received, err != nil}
}

// close takes no lock, so that it ends a write that is blocked.
func (in *input) close() {
	in.file.Close()
}
