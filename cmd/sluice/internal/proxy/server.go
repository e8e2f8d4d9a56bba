package proxy

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/cmd/sluice/internal/autosave"
	"github.com/sluice/sluice/cmd/sluice/internal/config"
)

const (
	// These bound what a connection can take up before it has made a request.
	headerTimeout  = 10 * time.Second
	maxHeaderBytes = 64 << 10

	// idleTimeout outlasts those of common clients. If the proxy closed a connection first, a request could be lost in it.
	idleTimeout = 10 * time.Minute

	// redisTimeout bounds each wait for Redis at the start and at the end.
	redisTimeout = 3 * time.Second

	// maxIdleUpstreamConns lets the burst at the start of each window use the connections of the one before.
	maxIdleUpstreamConns = 2048
)

// server is a proxy, with what it must close at the end.
type server struct {
	proxy *proxy
	log   *log.Logger
	http  *http.Server
	base  *http.Transport
	redis redis.UniversalClient // nil unless the settings name one
	saver *autosave.Saver       // nil unless they name a state file

	cutOff context.CancelCauseFunc // ends every request, even one that has become a WebSocket
}

// newServer returns a server that knows what was spent before it. It must be run or closed.
func newServer(ctx context.Context, c *config.Config, logger *log.Logger) (_ *server, err error) {
	s := &server{log: logger, base: newBaseTransport()}
	defer func() {
		if err != nil {
			_ = s.close() // the first error says more
		}
	}()
	if c.Redis != nil {
		options := *c.Redis // the client fills in defaults, and a reload compares the settings
		s.redis = redis.NewClient(&options)
		ctx, cancel := context.WithTimeout(ctx, redisTimeout)
		defer cancel()
		if err := s.redis.Ping(ctx).Err(); err != nil {
			return nil, fmt.Errorf("redis: %w", err)
		}
	}
	watcher := &attemptWatcher{base: s.base, log: logger}
	s.proxy = newProxy(c, watcher, s.redis, logger)
	if c.StateFile != "" {
		s.saver, err = autosave.Start(c.StateFile, s.proxy, func(err error) { logger.Print(err) })
		if err != nil {
			return nil, err
		}
		watcher.saver = s.saver
	}
	return s, nil
}

func newBaseTransport() *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.MaxIdleConns = maxIdleUpstreamConns
	base.MaxIdleConnsPerHost = maxIdleUpstreamConns
	base.DisableCompression = true // it is for the client to ask for, and to undo
	return base
}

// serve takes requests from a listener, in the background. If that fails, the channel has the error.
func (s *server) serve(listener net.Listener) <-chan error {
	clientTimeout := s.proxy.current().config.ClientTimeout
	var requestsCtx context.Context
	requestsCtx, s.cutOff = context.WithCancelCause(context.Background())
	s.http = &http.Server{
		Handler:           s.proxy,
		BaseContext:       func(net.Listener) context.Context { return requestsCtx },
		ReadHeaderTimeout: min(headerTimeout, clientTimeout),
		ReadTimeout:       clientTimeout, // for a body that is turned away unread; timedBody sets deadlines of its own
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          s.log,
	}
	failed := make(chan error, 1)
	go func() { failed <- s.http.Serve(timedListener{listener, clientTimeout}) }()
	return failed
}

// run serves until ctx ends, and then drains. At each hangup it reloads what load returns.
func (s *server) run(ctx context.Context, listener net.Listener, hangups <-chan os.Signal, load func() (*config.Config, error)) error {
	failed := s.serve(listener)
	s.log.Printf("listening on http://%s; the status page is http://%[1]s%s/", listener.Addr(), config.OwnPath)
	s.logUpstreams()
	for {
		select {
		case <-hangups:
			s.reload(load)
		case err := <-failed:
			return errors.Join(err, s.close())
		case <-ctx.Done():
			s.drain()
			return s.close()
		}
	}
}

func (s *server) logUpstreams() {
	for _, u := range s.proxy.current().config.Upstreams {
		s.log.Printf("%s/ goes to %s://%s", u.Path, u.URL.Scheme, u.URL.Host) // the rest of the URL may hold a credential
	}
}

func (s *server) reload(load func() (*config.Config, error)) {
	c, err := load()
	if err == nil {
		err = checkReloadable(s.proxy.current().config, c)
	}
	if err != nil {
		logEachLine(s.log, err)
		s.log.Print("not reloaded: the old configuration stays")
		return
	}
	if err := s.proxy.reload(c); err != nil {
		logEachLine(s.log, err)
	}
	s.log.Print("reloaded")
	s.logUpstreams()
}

// checkReloadable returns an error for each changed setting that takes effect only when the proxy starts.
func checkReloadable(old, c *config.Config) error {
	var errs []error
	check := func(key string, same bool) {
		if !same {
			errs = append(errs, fmt.Errorf("%s: a change takes a restart", key))
		}
	}
	check("listen", c.Listen == old.Listen)
	check("client_timeout", c.ClientTimeout == old.ClientTimeout)
	check("state_file", c.StateFile == old.StateFile)
	check("redis", reflect.DeepEqual(c.Redis, old.Redis))
	return errors.Join(errs...)
}

// close stores what has been spent, and frees what the server has.
func (s *server) close() error {
	var errs []error
	if s.saver != nil {
		errs = append(errs, s.saver.Stop())
	}
	if s.proxy != nil {
		ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
		defer cancel()
		errs = append(errs, s.proxy.scheduler().Close())
		if err := s.proxy.scheduler().Flush(ctx); err != nil {
			errs = append(errs, fmt.Errorf("redis has not heard of all that was spent: %w", err))
		}
	}
	if s.redis != nil {
		errs = append(errs, s.redis.Close())
	}
	s.base.CloseIdleConnections()
	return errors.Join(errs...)
}
