package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// firstBuffer is the size in which a buffer begins. It then doubles as the body comes, so a client cannot take up memory
// merely by announcing a large body.
const firstBuffer = 16 << 10

// budget counts the bytes that the buffers of all bodies take together.
type budget struct{ used atomic.Int64 }

// take counts n more bytes, unless that would pass most.
func (b *budget) take(n, most int64) (taken bool) {
	if b.used.Add(n) > most {
		b.used.Add(-n)
		return false
	}
	return true
}

// body is a request's body. If all of it is in the buffer, it can be sent any number of times. Otherwise it is sent once:
// first the buffer, and then the rest as the client sends it.
type body struct {
	budget *budget
	buffer []byte
	rest   *timedBody  // nil if the buffer has it all
	begun  atomic.Bool // some of the rest has been sent
}

// readBody reads as much of a body as may be kept: all of it if it has at most maxBody bytes, and the budget stays within
// maxBuffered. length is the announced one, or -1. The body must be released, even after an error.
func (b *budget) readBody(from *timedBody, length, maxBody, maxBuffered int64) (*body, error) {
	read := &body{budget: b, rest: from}
	if length > maxBody {
		return read, nil
	}
	largest := length
	if length < 0 {
		largest = maxBody + 1 // the extra byte shows whether it ends in time
	}
	for read.rest != nil {
		size := min(max(2*int64(cap(read.buffer)), firstBuffer), largest)
		growth := size - int64(cap(read.buffer))
		if growth == 0 || !b.take(growth, maxBuffered) {
			break
		}
		read.buffer = append(make([]byte, 0, size), read.buffer...)
		err := read.fill(length)
		if err != nil {
			return read, err
		}
	}
	return read, nil
}

// fill reads until the buffer is full or the body has ended.
func (b *body) fill(length int64) error {
	for b.rest != nil && len(b.buffer) < cap(b.buffer) {
		n, err := b.rest.Read(b.buffer[len(b.buffer):cap(b.buffer)])
		b.buffer = b.buffer[:len(b.buffer)+n]
		if errors.Is(err, io.EOF) || int64(len(b.buffer)) == length {
			b.rest = nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// attachTo makes this the body of a request to an upstream.
func (b *body) attachTo(out *http.Request) {
	if b.rest != nil {
		out.Body = io.NopCloser(io.MultiReader(bytes.NewReader(b.buffer), noteRead{b.rest, &b.begun}))
		return
	}
	out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(b.buffer)), nil }
	out.Body, _ = out.GetBody()
	out.Header.Del("Expect") // the client has had its 100 Continue from the proxy
	if len(out.Trailer) == 0 {
		out.ContentLength = int64(len(b.buffer))
		out.TransferEncoding = nil
	}
	if len(b.buffer) == 0 {
		out.Body, out.GetBody = nil, nil
	}
}

// canBeSent reports whether all of the body, which may be nil, is still to be had.
func (b *body) canBeSent() bool { return b == nil || !b.begun.Load() }

// wasSlow reports whether the client was cut off while it sent the rest.
func (b *body) wasSlow() bool { return b != nil && b.rest != nil && b.rest.slow.Load() }

// release must be called before the request's handler returns.
func (b *body) release() {
	b.budget.used.Add(-int64(cap(b.buffer)))
	if b.rest != nil {
		b.rest.close()
	}
}

// noteRead sets a flag when it is read.
type noteRead struct {
	io.Reader
	flag *atomic.Bool
}

func (r noteRead) Read(p []byte) (int, error) {
	r.flag.Store(true)
	return r.Reader.Read(p)
}
