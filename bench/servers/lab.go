package main

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/quota"
)

// lab is the running servers. They are started one at a time, before any run begins.
type lab struct {
	*settings
	ctx      context.Context
	opened   time.Time
	nodeDir  func() (string, error) // installs the npm packages, the first time
	nodeURLs map[nodeProcess]string
	closers  []func()
}

func newLab(ctx context.Context, s *settings) *lab {
	l := &lab{settings: s, ctx: ctx, opened: time.Now(), nodeURLs: map[nodeProcess]string{}}
	l.nodeDir = sync.OnceValues(l.installNodePackages)
	return l
}

func (l *lab) onClose(f func()) { l.closers = append(l.closers, f) }

func (l *lab) close() {
	for _, f := range slices.Backward(l.closers) {
		f()
	}
}

// quickConns is how many connections carry the requests that a server answers straight
// away. The bound keeps a burst within the server's allowance of open files.
const quickConns = 256

// start starts a server, and gives it a pool of connections.
func (l *lab) start(s *server, limit quota.Limit) (upstream, error) {
	up, err := s.start(l, limit)
	if err != nil {
		return upstream{}, fmt.Errorf("%s: %w", s.name, err)
	}
	// Slow requests get connections on top, or the pool would be a second cap on concurrency.
	conns := quickConns + l.overlap*up.slots
	up.transport = &http.Transport{MaxConnsPerHost: conns, MaxIdleConnsPerHost: conns}
	l.onClose(up.transport.CloseIdleConnections)
	return up, nil
}

// pairing is one client on one server: a row of the results.
type pairing struct {
	workload
	set      *serverSet
	server   *server
	upstream upstream
	client   *client
	runs     []outcome
}

func (p *pairing) name() string { return p.server.name + "/" + p.client.name }

// pair returns the pairings that were asked for, and starts their servers.
func (l *lab) pair() ([]*pairing, error) {
	pairings := l.chosenPairings()
	if len(pairings) == 0 {
		return nil, measure.ErrNoRows
	}
	started := map[*server]upstream{}
	for _, p := range pairings {
		_, running := started[p.server]
		if !running {
			up, err := l.start(p.server, p.limit)
			if err != nil {
				return nil, err
			}
			started[p.server] = up
		}
		p.upstream = started[p.server]
	}
	return pairings, nil
}
