package proxy

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/fakeapi"
)

// pipeListener is a listener in memory, which unlike a socket works on virtual time.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 8080} }

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// arrival is a request as the upstream saw it.
type arrival struct {
	at   time.Duration
	body string
	*http.Request
}

// rig is a proxy between a client and an upstream, all in memory. Every upstream of its file leads to that one.
type rig struct {
	t       *testing.T
	began   time.Time
	file    string
	server  *server
	front   *pipeListener
	client  *http.Client
	hangups chan os.Signal
	stop    func() // drains, and waits for that
	calls   sync.WaitGroup

	mu       sync.Mutex
	arrivals []arrival
	log      bytes.Buffer
}

// oneUpstream is the end of a file whose upstream is at the root. More of its keys may follow, indented by four.
const oneUpstream = "upstreams:\n  api:\n    url: http://api.test\n    path: /\n"

// withProxy runs a test on virtual time, with a proxy that has a file's settings.
func withProxy(t *testing.T, yaml string, upstream http.HandlerFunc, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, yaml, upstream)) })
}

func newRig(t *testing.T, yaml string, upstream http.HandlerFunc) *rig {
	r := &rig{t: t, began: time.Now(), file: filepath.Join(t.TempDir(), "sluice.yaml"), front: newPipeListener(), hangups: make(chan os.Signal)}
	back := newPipeListener()
	api := &http.Server{Handler: r.recording(upstream)}
	go func() { _ = api.Serve(back) }()

	require.NoError(t, os.WriteFile(r.file, []byte(yaml), 0o600))
	command := &Command{Config: r.file}
	settings, err := command.load()
	require.NoError(t, err)
	r.server, err = newServer(t.Context(), settings, log.New(r, "", 0))
	require.NoError(t, err)
	r.server.base.DialContext = back.dial
	r.server.base.Proxy = nil

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- r.server.run(ctx, r.front, r.hangups, command.load) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(t, <-done)
	})
	r.client = &http.Client{
		Transport:     &http.Transport{DialContext: r.front.dial, DisableCompression: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	t.Cleanup(func() {
		r.stop()
		r.calls.Wait()
		r.client.CloseIdleConnections()
		_ = api.Close()
		assert.Zero(t, r.server.proxy.buffers.used.Load(), "every buffer is released")
	})
	return r
}

func (r *rig) recording(upstream http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		at := r.now()
		body, _ := io.ReadAll(req.Body)
		r.mu.Lock()
		r.arrivals = append(r.arrivals, arrival{at, string(body), req})
		r.mu.Unlock()
		if upstream != nil {
			upstream(w, req)
		}
	}
}

func (r *rig) now() time.Duration { return time.Since(r.began) }

func (r *rig) seen() []arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.arrivals)
}

// seconds returns when each request reached the upstream.
func (r *rig) seconds() (times []float64) {
	for _, a := range r.seen() {
		times = append(times, a.at.Seconds())
	}
	return times
}

// Write takes the proxy's log.
func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) reload(yaml string) {
	require.NoError(r.t, os.WriteFile(r.file, []byte(yaml), 0o600))
	r.hangups <- nil
	synctest.Wait()
}

// reply is a response, read to its end, or the error in its place.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
	at     time.Duration
}

func (p reply) own() string { return p.header.Get(errorHeader) }

// request makes a request to the proxy. header is pairs of a name and a value.
func request(ctx context.Context, method, path string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "http://127.0.0.1:8080"+path, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	req.Host = req.Header.Get("Host")
	return req
}

func (r *rig) do(req *http.Request) reply {
	resp, err := r.client.Do(req)
	if err != nil {
		return reply{err: err, at: r.now()}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(body), err, r.now()}
}

func (r *rig) get(path string, header ...string) reply {
	return r.do(request(context.Background(), http.MethodGet, path, nil, header...))
}

func (r *rig) post(path, body string, header ...string) reply {
	return r.do(request(context.Background(), http.MethodPost, path, strings.NewReader(body), header...))
}

// start makes a request in the background, and returns once it has got as far as it can without time passing.
func (r *rig) start(call func() reply) (result func() reply) {
	done := make(chan reply, 1)
	r.calls.Go(func() { done <- call() })
	synctest.Wait()
	return sync.OnceValue(func() reply { return <-done })
}

func (r *rig) startGet(path string, header ...string) func() reply {
	return r.start(func() reply { return r.get(path, header...) })
}

// connect opens a connection to the proxy, and sends it some text.
func (r *rig) connect(text string) net.Conn {
	conn, err := r.front.dial(context.Background(), "", "")
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, text)
	require.NoError(r.t, err)
	return conn
}

func (r *rig) readReply(conn net.Conn) reply {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return reply{err: err, at: r.now()}
	}
	defer resp.Body.Close()
	return reply{status: resp.StatusCode, header: resp.Header, at: r.now()}
}

// refusing is an upstream that refuses its first n requests, and asks for a wait.
func refusing(n int, retryAfter string) http.HandlerFunc {
	var mu sync.Mutex
	return func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		n--
		if n >= 0 {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
}

// taking is an upstream that takes some time over each response.
func taking(d time.Duration) http.HandlerFunc {
	return func(_ http.ResponseWriter, req *http.Request) { _ = fakeapi.Sleep(req.Context(), d) }
}
