package main

import (
	"bufio"
	"io"
)

// A stream is a run of data frames, ended by an empty one.
const streamFrameBytes = 128 << 10

type frameWriter struct{ *call }

func (w frameWriter) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		frame := data[written:]
		if len(frame) > streamFrameBytes {
			frame = frame[:streamFrameBytes]
		}
		err = w.send(frameData, frame)
		written += len(frame)
	}
	return written, err
}

func (c *call) sendStream(produce func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(frameWriter{c}, streamFrameBytes)
	if err := produce(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return c.send(frameData, nil)
}

type frameReader struct {
	*call
	unread []byte
	ended  bool
}

func (r *frameReader) Read(into []byte) (n int, err error) {
	if len(r.unread) == 0 && !r.ended {
		if _, r.unread, err = r.receive(); err != nil {
			return 0, io.ErrUnexpectedEOF
		}
		r.ended = len(r.unread) == 0
	}
	if r.ended {
		return 0, io.EOF
	}
	n = copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// receiveStream replies once the whole stream has been consumed.
func (c *call) receiveStream(consume func(io.Reader) error) error {
	reader := &frameReader{call: c}
	if err := consume(reader); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, reader); err != nil {
		return err
	}
	return c.reply(empty{})
}
