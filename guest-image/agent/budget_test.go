package main

import (
	"bytes"
	"sync"
	"testing"
	"time"
)

const testLimit = 4 << 20

// readAll follows an output to its end, as a reader that is already counted.
func readAll(o *output) (data []byte, dropped int64) {
	left := false
	for offset := int64(0); ; {
		next := o.next(offset, &left)
		if next.end() == offset {
			return data, dropped
		}
		data, dropped, offset = append(data, next.data...), dropped+next.offset-offset, next.end()
	}
}

func flood(o *output, total int) {
	block := bytes.Repeat([]byte{'x'}, readBytes)
	for written := 0; written < total; written += len(block) {
		o.write(frameStdout, block)
	}
	o.close(0)
}

func TestFloodsShareTheLimitAndSpareAQuietProcess(t *testing.T) {
	shared := newBudget(testLimit)
	quiet := newOutput(shared, true)
	quiet.write(frameStdout, []byte("the result"))
	quiet.close(0)
	for i := 0; i < 100; i++ {
		o := newOutput(shared, true)
		flood(o, 1<<20)
		if data, dropped := readAll(o); int64(len(data))+dropped != 1<<20 {
			t.Fatalf("%d bytes were kept and %d dropped", len(data), dropped)
		}
		if shared.used > testLimit {
			t.Fatalf("%d bytes are kept", shared.used)
		}
	}
	if data, _ := readAll(quiet); string(data) != "the result" {
		t.Fatalf("the quiet process kept %q", data)
	}
}

func TestTinyChunksCountForTheMemoryThatTheyTake(t *testing.T) {
	o := newOutput(newBudget(testLimit), true)
	for i := 0; i < 200_000; i++ {
		o.write([]byte{frameStdout, frameStderr}[i%2], []byte{'x'})
	}
	if len(o.chunks) > testLimit/chunkOverheadBytes {
		t.Fatalf("%d chunks are kept", len(o.chunks))
	}
}

func TestReadersLoseNothingAndAStalledOneStopsNoOther(t *testing.T) {
	shared := newBudget(testLimit)
	stalled := newOutput(shared, false)
	stalled.readers = 1
	go flood(stalled, 8<<20)
	expectWhole := func(o *output) {
		if data, dropped := readAll(o); len(data) != 8<<20 || dropped != 0 {
			t.Errorf("%d bytes came and %d were dropped", len(data), dropped)
		}
	}
	var readers sync.WaitGroup
	for i := 0; i < 8; i++ {
		o := newOutput(shared, false)
		o.readers = 1
		readers.Add(1)
		go flood(o, 8<<20)
		go flood(newOutput(shared, true), 8<<20)
		go func() { expectWhole(o); readers.Done() }()
	}
	readers.Wait()
	expectWhole(stalled)
}

func TestForgettingGivesAllBack(t *testing.T) {
	shared := newBudget(testLimit)
	o := newOutput(shared, true)
	flood(o, 1<<20)
	o.forget()
	if data, dropped := readAll(o); shared.used != 0 || len(shared.outputs) != 0 || len(data) != 0 || dropped != 1<<20 {
		t.Fatalf("%d bytes are still counted, %d were read and %d dropped", shared.used, len(data), dropped)
	}
}

func TestSlowReadersTogetherPinHalfOfTheLimit(t *testing.T) {
	const readers = 7
	shared := newBudget(testLimit)
	for i := 0; i < readers; i++ {
		newOutput(shared, false).write(frameStdout, []byte("unread"))
	}
	if window := shared.window(time.Now()); readers*window > testLimit/2 {
		t.Fatalf("each may run %d bytes ahead", window)
	}
}
