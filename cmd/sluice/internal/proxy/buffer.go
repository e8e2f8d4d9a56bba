package proxy

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

// A chunk is the memory through which a response is copied, or in which a part of a request's body is kept. Chunks are
// used again, since making new ones would take longer than all else that the proxy does with a large body.
type chunk [chunkSize]byte

const chunkSize = leastProgress

var spareChunks = sync.Pool{New: func() any { return new(chunk) }}

// chunkPool is spareChunks as an [httputil.BufferPool].
type chunkPool struct{}

func (chunkPool) Get() []byte  { return spareChunks.Get().(*chunk)[:] }
func (chunkPool) Put(b []byte) { spareChunks.Put((*chunk)(b[:chunkSize])) }

// budget counts the bytes that all buffers take together.
type budget struct{ used atomic.Int64 }

// take counts n more bytes, unless that would pass most.
func (b *budget) take(n, most int64) (taken bool) {
	used := b.used.Add(n)
	if used > most {
		b.used.Add(-n)
		return false
	}
	return true
}

// buffer holds bytes in parts. It takes a part only when the one before is full, so a client cannot take up memory merely
// by announcing a large body.
type buffer struct {
	budget *budget
	parts  net.Buffers // each is a chunk, unless it is smaller
	length int64

	// mu keeps the chunks from being used again during a read. A transport may go on reading after it has returned.
	mu       sync.RWMutex
	released bool
}

// addPart adds an empty part of some size, up to a chunk's, unless the budget would pass most.
func (b *buffer) addPart(size, most int64) (added bool) {
	switch {
	case !b.budget.take(size, most):
		return false
	case size == chunkSize:
		b.parts = append(b.parts, chunkPool{}.Get()[:0])
	default:
		b.parts = append(b.parts, make([]byte, 0, size))
	}
	return true
}

// fillPart reads until the last part is full, or the reader returns an error.
func (b *buffer) fillPart(from io.Reader) error {
	part := &b.parts[len(b.parts)-1]
	for len(*part) < cap(*part) {
		n, err := from.Read((*part)[len(*part):cap(*part)])
		*part = (*part)[:len(*part)+n]
		b.length += int64(n)
		if err != nil {
			return err
		}
	}
	return nil
}

// newReader returns a reader of all that the buffer holds.
func (b *buffer) newReader() io.Reader {
	if len(b.parts) == 1 && cap(b.parts[0]) < chunkSize {
		return bytes.NewReader(b.parts[0]) // net/http knows this type, and sends it in one write with the headers
	}
	return &bufferReader{buffer: b, unread: slices.Clone(b.parts)}
}

// release gives the buffer's memory back.
func (b *buffer) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.released = true
	for _, part := range b.parts {
		b.budget.used.Add(-int64(cap(part)))
		if cap(part) == chunkSize {
			chunkPool{}.Put(part)
		}
	}
}

type bufferReader struct {
	buffer *buffer
	unread net.Buffers
}

func (r *bufferReader) Read(p []byte) (int, error) {
	r.buffer.mu.RLock()
	defer r.buffer.mu.RUnlock()
	if r.buffer.released && len(r.unread) > 0 {
		return 0, http.ErrBodyReadAfterClose
	}
	return r.unread.Read(p)
}
