package main

import (
	"sync"
	"time"
)

const (
	// How much of a process's output is kept for a reader that attaches again.
	retainBytes = 8 << 20
	// How far a process may run ahead of its reader. The rest of retainBytes covers what was sent but never arrived.
	windowBytes = 4 << 20
	// How long a full window holds a process after its reader left, before old output is dropped instead.
	reattachGrace = 30 * time.Second
	// Small writes are merged up to this size.
	chunkBytes = 32 << 10
)

type chunk struct {
	kind   byte
	offset int64
	data   []byte
}

// An output is a process's stdout and stderr in the order that they were read. One offset counts both.
type output struct {
	sync.Mutex
	changed   *sync.Cond
	chunks    []chunk
	size      int64
	sent      int64
	readers   int
	holdUntil time.Time
	exitCode  *int
}

func newOutput(background bool) *output {
	o := &output{}
	o.changed = sync.NewCond(o)
	if !background {
		o.holdUntil = time.Now().Add(reattachGrace)
	}
	return o
}

func (o *output) write(kind byte, data []byte) {
	o.Lock()
	defer o.Unlock()
	for o.size-o.sent > windowBytes && (o.readers > 0 || time.Now().Before(o.holdUntil)) {
		timer := time.AfterFunc(time.Second, o.changed.Broadcast)
		o.changed.Wait()
		timer.Stop()
	}
	if last := len(o.chunks) - 1; last >= 0 && o.chunks[last].kind == kind && len(o.chunks[last].data) < chunkBytes {
		o.chunks[last].data = append(o.chunks[last].data, data...)
	} else {
		o.chunks = append(o.chunks, chunk{kind, o.size, append([]byte(nil), data...)})
	}
	o.size += int64(len(data))
	for o.size-o.chunks[0].offset > retainBytes {
		o.chunks[0] = chunk{}
		o.chunks = o.chunks[1:]
	}
	o.changed.Broadcast()
}

func (o *output) close(exitCode int) {
	o.update(func() { o.exitCode = &exitCode })
}

func (o *output) update(change func()) {
	o.Lock()
	defer o.Unlock()
	change()
	o.changed.Broadcast()
}

func (o *output) status() (size int64, exitCode *int) {
	o.Lock()
	defer o.Unlock()
	return o.size, o.exitCode
}

// retained also says whether the output can be forgotten: the process has ended and nobody is waiting for it.
func (o *output) retained() (bytes int64, done bool) {
	o.Lock()
	defer o.Unlock()
	if len(o.chunks) > 0 {
		bytes = o.size - o.chunks[0].offset
	}
	return bytes, o.exitCode != nil && o.readers == 0
}

// next waits for output at or after offset. It returns no data once the process has ended, or the reader left.
func (o *output) next(offset int64, left *bool) chunk {
	o.Lock()
	defer o.Unlock()
	if offset > o.sent || o.readers == 1 {
		o.sent = offset
		o.changed.Broadcast()
	}
	for offset >= o.size && o.exitCode == nil && !*left {
		o.changed.Wait()
	}
	for i := len(o.chunks) - 1; i >= 0 && offset < o.size; i-- {
		if c := o.chunks[i]; c.offset <= offset {
			return chunk{c.kind, offset, c.data[offset-c.offset:]}
		} else if i == 0 {
			return c
		}
	}
	return chunk{}
}

// streamOutput sends output from an offset on, then the exit code. A message with an offset marks dropped output.
func streamOutput(c *call, request struct {
	ID     string
	Offset int64
}) error {
	p, err := findProcess(request.ID)
	if err != nil {
		return err
	}
	o, left := p.output, false
	o.update(func() { o.readers++ })
	defer o.update(func() { o.readers, o.holdUntil = o.readers-1, time.Now().Add(reattachGrace) })
	go func() {
		<-c.hungUp()
		o.update(func() { left = true })
	}()

	for offset := request.Offset; ; {
		next := o.next(offset, &left)
		if len(next.data) == 0 {
			break
		}
		if next.offset != offset {
			c.reply(map[string]int64{"offset": next.offset})
		}
		if err := c.send(next.kind, next.data); err != nil {
			return err
		}
		offset = next.offset + int64(len(next.data))
	}
	if _, exitCode := o.status(); exitCode != nil {
		return c.reply(map[string]int{"exitCode": *exitCode})
	}
	return nil
}
