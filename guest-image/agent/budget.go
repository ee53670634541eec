package main

// All output that is kept, of running and of ended processes, shares one limit.

import (
	"runtime/debug"
	"sync"
	"time"
)

const (
	// The limit is this part of the guest's memory, up to maxKeptBytes.
	memoryDivisor = 16
	maxKeptBytes  = 256 << 20
	// What the agent needs beside the output and its garbage.
	ownBytes = 16 << 20
	// An output that has a reader may keep this many times as much as one that has none.
	heldShares = 8
	// Once this much was dropped, the kernel gets the memory back after releaseDelay. Go alone takes minutes.
	releaseBytes = 2 << 20
	releaseDelay = 2 * time.Second
)

// A budget's lock also guards every output that counts against it.
type budget struct {
	sync.Mutex
	limit, used int64
	// Those that keep anything.
	outputs map[*output]empty
	// Since memory was last given back.
	dropped int64
}

var keptOutput *budget

func newBudget(limit int64) *budget {
	return &budget{limit: limit, outputs: map[*output]empty{}}
}

func limitOutput() {
	total, _ := memoryBytes()
	limit := total / memoryDivisor
	if limit > maxKeptBytes {
		limit = maxKeptBytes
	}
	keptOutput = newBudget(limit)
	// The collector would otherwise let garbage grow as large as what is kept.
	debug.SetMemoryLimit(limit + limit/2 + ownBytes)
}

// trim drops the oldest output of whichever process keeps most, so that a flood does not cost a quiet process its few
// lines. What a reader still waits for is never dropped.
func (b *budget) trim() {
	for now := time.Now(); b.used > b.limit; {
		var largest *output
		var most int64
		for o := range b.outputs {
			weight := o.cost * heldShares
			if o.isHeld(now) {
				if o.chunks[0].end() > o.sent {
					continue
				}
				weight = o.cost
			}
			if weight > most {
				largest, most = o, weight
			}
		}
		if largest == nil {
			return
		}
		largest.dropOldest()
	}
}

// window is how far one process may run ahead of its reader. Together, slow readers pin at most half of the limit.
func (b *budget) window(now time.Time) int64 {
	waiting := int64(1)
	for o := range b.outputs {
		if o.size > o.sent && o.isHeld(now) {
			waiting++
		}
	}
	if share := b.limit / 2 / waiting; share < windowBytes {
		return share
	}
	return windowBytes
}

func (b *budget) release(bytes int64) {
	b.used -= bytes
	wasDue := b.dropped >= releaseBytes
	if b.dropped += bytes; wasDue || b.dropped < releaseBytes {
		return
	}
	time.AfterFunc(releaseDelay, func() {
		b.Lock()
		b.dropped = 0
		b.Unlock()
		debug.FreeOSMemory()
	})
}
