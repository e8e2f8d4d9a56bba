// Package upstreams keeps the proxy's scheduler, with a transport for each upstream, and carries what has been spent
// from one configuration to the next.
//
// A transport's options cannot change, so a change to an upstream takes a new scheduler. That is handled as a restart
// would be: the old one is closed and saved, and the new one is restored from it. Requests that were waiting fail with
// [scheduler.ErrClosed], and the proxy then queues them again. Those that are under way go on, and the save waits a
// moment for their answers.
package upstreams

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// Set is the upstreams of one configuration. [Set.Next] makes its successor.
type Set struct {
	Scheduler *scheduler.Scheduler

	maxWait   time.Duration
	upstreams []*Upstream // those with longer paths first

	// These are shared with the set's successors.
	base  http.RoundTripper
	redis redis.UniversalClient // may be nil
	gates map[string]*policy.Gate
}

// New returns the upstreams of a first configuration. They send through base, and share their quotas through a Redis
// client unless it is nil.
func New(c *config.Config, base http.RoundTripper, client redis.UniversalClient) *Set {
	s := &Set{Scheduler: scheduler.New(), maxWait: c.MaxWait, base: base, redis: client, gates: map[string]*policy.Gate{}}
	s.addMissing(c)
	return s
}

// Next returns the set for a new configuration. Calls must not overlap, and s must not be used afterwards. The set that
// it returns is usable even with an error, which means that some spends may have been forgotten.
func (s *Set) Next(c *config.Config) (*Set, error) {
	next := *s
	if s.isPartOf(c) {
		next.upstreams = slices.Clone(s.upstreams)
		next.addMissing(c)
		return &next, nil
	}

	_ = s.Scheduler.Close() // it never fails
	next.Scheduler = scheduler.New()
	next.maxWait = c.MaxWait
	next.upstreams = nil
	next.addMissing(c)
	if err := handOver(s.Scheduler, next.Scheduler); err != nil {
		return &next, fmt.Errorf("handing over what is spent: %w", err)
	}
	return &next, nil
}

// isPartOf reports whether c has all of the set's upstreams unchanged, so that they can keep what they have learned.
func (s *Set) isPartOf(c *config.Config) bool {
	for _, old := range s.upstreams {
		unchanged := slices.ContainsFunc(c.Upstreams, func(u *config.Upstream) bool { return reflect.DeepEqual(u, old.Upstream) })
		if !unchanged {
			return false
		}
	}
	return c.MaxWait == s.maxWait
}

func (s *Set) addMissing(c *config.Config) {
	for _, settings := range c.Upstreams {
		present := slices.ContainsFunc(s.upstreams, func(u *Upstream) bool { return u.Name == settings.Name })
		if !present {
			s.upstreams = append(s.upstreams, s.newUpstream(settings))
		}
	}
	slices.SortFunc(s.upstreams, func(a, b *Upstream) int { return len(b.Path) - len(a.Path) })
}

const (
	// answerWait is how long a hand-over waits for the requests that are under way. A refusal comes back within about a
	// second, and the wait that it asks for would be lost with the old scheduler.
	answerWait = 2 * time.Second

	// flushTimeout is how long a hand-over waits for Redis.
	flushTimeout = 3 * time.Second
)

// handOver charges a new scheduler with what a closed one has spent, and with its pauses.
func handOver(from, to *scheduler.Scheduler) error {
	answersCtx, cancelAnswers := context.WithTimeout(context.Background(), answerWait)
	defer cancelAnswers()
	_ = from.Wait(answersCtx) // a request may well take longer, and Flush reports any trouble with Redis

	var state bytes.Buffer
	if err := from.Save(&state); err != nil {
		return err
	}
	if err := to.Restore(&state); err != nil {
		return err
	}

	flushCtx, cancelFlush := context.WithTimeout(context.Background(), flushTimeout)
	defer cancelFlush()
	return from.Flush(flushCtx)
}

// At returns the upstream that a path belongs to, or nil.
func (s *Set) At(path string) *Upstream {
	for _, u := range s.upstreams {
		if _, under := config.CutPath(path, u.Path); under {
			return u
		}
	}
	return nil
}

// Paths returns the path of each upstream.
func (s *Set) Paths() (paths []string) {
	for _, u := range s.upstreams {
		paths = append(paths, u.Path+"/")
	}
	slices.Sort(paths)
	return paths
}
