package httpsched

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sluice/sluice/scheduler"
)

const (
	// maxErrorBody and errorPatience bound what is spent on the body of a refusal.
	maxErrorBody  = 64 << 10
	errorPatience = time.Second

	maxPeek = 1 << 20
)

// heldBody keeps a request's slots until its body has been read or closed, or its
// context has ended.
type heldBody struct {
	io.ReadCloser
	release func() // safe to call again
}

// hold returns a body that finishes held, with failure as its outcome. cancel may be nil.
func hold(ctx context.Context, body io.ReadCloser, held *scheduler.Reservation, failure error, cancel context.CancelFunc) io.ReadCloser {
	stop := context.AfterFunc(ctx, func() { held.Finish(failure) })
	return &heldBody{body, func() {
		stop()
		held.Finish(failure)
		if cancel != nil {
			cancel()
		}
	}}
}

func (b *heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *heldBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// keep frees the connection of a response, and returns it with its body in memory. It
// returns nil if the body is too long or too slow for that.
func keep(resp *http.Response) *http.Response {
	defer impatiently(resp.Body).Stop()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody+1))
	_ = resp.Body.Close()
	if err != nil || len(body) > maxErrorBody {
		return nil
	}
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return resp
}

// impatiently closes a body that stalls, which ends any Read of it.
func impatiently(body io.Closer) *time.Timer {
	return time.AfterFunc(errorPatience, func() { _ = body.Close() })
}

// peek lets look read the start of a response's body, and then puts that back.
func peek(resp *http.Response, look func()) {
	r := &recorder{body: resp.Body}
	resp.Body = r
	defer func() {
		if resp.Body = r.body; r.seen.Len() > 0 || r.err != nil {
			resp.Body = (*replayer)(r)
		}
	}()
	look()
}

var errPeekLimit = errors.New("httpsched: an inspector may read only 1 MiB of a body")

// recorder remembers what has been read from a body, and does not close it.
type recorder struct {
	body io.ReadCloser
	seen bytes.Buffer
	err  error
}

func (r *recorder) Read(p []byte) (n int, err error) {
	switch room := maxPeek - r.seen.Len(); {
	case r.err != nil:
	case room == 0:
		return 0, errPeekLimit
	default:
		n, r.err = r.body.Read(p[:min(len(p), room)])
		r.seen.Write(p[:n])
	}
	return n, r.err
}

func (*recorder) Close() error { return nil }

// replayer is the whole body again.
type replayer recorder

func (r *replayer) Read(p []byte) (int, error) {
	switch {
	case r.seen.Len() > 0:
		return r.seen.Read(p)
	case r.err != nil:
		return 0, r.err
	}
	return r.body.Read(p)
}

func (r *replayer) Close() error { return r.body.Close() }
