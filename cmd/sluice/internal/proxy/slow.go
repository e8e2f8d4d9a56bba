package proxy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// This file cuts off clients that send or read too slowly. A deadline for the whole request will not do, since a request
// may wait for an hour, and a response may stream for longer.

// leastProgress is how much of a body a client must send within its timeout. Otherwise one byte now and then would keep a
// request going for ever. Responses are written in parts of this size too.
const leastProgress = 32 << 10

var (
	errSlowClient = errors.New("the request's body came too slowly")
	errBadBody    = errors.New("the request's body cannot be read")
)

// timedBody is a request's body, which fails with errSlowClient. Only the time spent in Read counts against the client.
type timedBody struct {
	source     io.Reader
	connection *http.ResponseController
	timeout    time.Duration

	// These are since the client last sent leastProgress.
	received int
	waited   time.Duration

	ended bool

	// A transport may read on another goroutine than the handler's, which uses these.
	slow, closed atomic.Bool
}

func newTimedBody(w http.ResponseWriter, r *http.Request, timeout time.Duration) *timedBody {
	return &timedBody{source: r.Body, connection: http.NewResponseController(w), timeout: timeout}
}

// close makes later reads fail. net/http allows none once the handler has returned.
func (b *timedBody) close() { b.closed.Store(true) }

func (b *timedBody) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	// At the body's end net/http begins a read of its own, to notice if the client leaves. A deadline would end that too.
	if b.ended {
		return 0, io.EOF
	}
	start := time.Now()
	_ = b.connection.SetReadDeadline(start.Add(b.timeout - b.waited)) // it fails only if the connection is closed, which Read reports too
	n, err := b.source.Read(p)
	b.received += n
	b.waited += time.Since(start)
	if b.received >= leastProgress {
		b.received, b.waited = 0, 0
	}

	b.ended = errors.Is(err, io.EOF)
	switch {
	case err == nil, b.ended:
		return n, err
	case errors.Is(err, os.ErrDeadlineExceeded):
		b.slow.Store(true)
		return n, errSlowClient
	}
	return n, fmt.Errorf("%w: %w", errBadBody, err)
}

// timedListener accepts connections on which each write has a timeout. That covers responses, WebSockets and the proxy's
// own pages alike.
type timedListener struct {
	net.Listener
	timeout time.Duration
}

func (l timedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return timedConn{conn, l.timeout}, nil
}

type timedConn struct {
	net.Conn
	timeout time.Duration
}

func (c timedConn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(c.timeout)) // it fails only if the connection is closed, which Write reports too
	return c.Conn.Write(p)
}

// CloseWrite lets net/http end its half of a connection, so that the client gets an answer even if it is still sending.
func (c timedConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return c.Close()
}
