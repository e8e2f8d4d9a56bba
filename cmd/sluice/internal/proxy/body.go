package proxy

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
)

// body is a request's body. If all of it is in the buffer, it can be sent any number of times. Otherwise it is sent once:
// first the buffer, and then the rest as the client sends it.
type body struct {
	buffer buffer
	rest   *timedBody  // nil if the buffer has it all
	begun  atomic.Bool // some of the rest has been sent
}

// readBody reads as much of a body as the settings and the budget allow to be kept. length is the announced one, or -1.
// The body must be released, even after an error.
func readBody(from *timedBody, length int64, memory *budget, c *config.Config) (*body, error) {
	b := &body{buffer: buffer{budget: memory}, rest: from}
	if length > c.MaxBody {
		return b, nil
	}
	wanted := length
	if length < 0 {
		wanted = c.MaxBody + 1 // the extra byte shows whether the body is too large
	}
	for b.buffer.length < wanted {
		added := b.buffer.addPart(min(wanted-b.buffer.length, chunkSize), c.MaxBuffered)
		if !added {
			break
		}
		err := b.buffer.fillPart(from)
		if errors.Is(err, io.EOF) || b.buffer.length == length {
			b.rest = nil
			break
		}
		if err != nil {
			return b, err
		}
	}
	return b, nil
}

// attachTo makes this the body of a request to an upstream.
func (b *body) attachTo(out *http.Request) {
	if b.rest != nil {
		out.Body = io.NopCloser(io.MultiReader(b.buffer.newReader(), flagOnRead{b.rest, &b.begun}))
		return
	}
	out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(b.buffer.newReader()), nil }
	out.Body, _ = out.GetBody()
	out.Header.Del("Expect") // the client has had its 100 Continue from the proxy
	if len(out.Trailer) == 0 {
		out.ContentLength = b.buffer.length
		out.TransferEncoding = nil
	}
	if b.buffer.length == 0 {
		out.Body, out.GetBody = nil, nil
	}
}

// canBeSent reports whether all of the body, which may be nil, is still to be had.
func (b *body) canBeSent() bool { return b == nil || !b.begun.Load() }

// wasSlow reports whether the client was cut off while it sent the rest of the body, which may be nil.
func (b *body) wasSlow() bool { return b != nil && b.rest != nil && b.rest.slow.Load() }

// release must be called before the request's handler returns.
func (b *body) release() {
	b.buffer.release()
	if b.rest != nil {
		b.rest.close()
	}
}

// flagOnRead sets a flag when it is read.
type flagOnRead struct {
	io.Reader
	flag *atomic.Bool
}

func (r flagOnRead) Read(p []byte) (int, error) {
	r.flag.Store(true)
	return r.Reader.Read(p)
}
