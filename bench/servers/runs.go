package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// outcome is one run.
type outcome struct {
	ideal         time.Duration
	share         float64
	refused, lost int
	failure       error         // why one of the lost requests was
	lag           time.Duration // what a round trip took beyond its delays, on average
}

func (l *lab) runAll(pairings []*pairing, progress io.Writer) error {
	g, ctx := errgroup.WithContext(l.ctx)
	g.SetLimit(l.overlap)
	for round := 0; round < l.Rounds && ctx.Err() == nil; round++ {
		fmt.Fprintf(progress, "starting round %d of %d\n", round+1, l.Rounds)
		for i, p := range pairings {
			// The first runs begin evenly over one batch's time, or they would all burst together.
			batchTime := inWindows(p.limit)(p.requests, time.Time{})
			err := sleep(ctx, min(batchTime, 8*time.Second)/time.Duration(l.overlap))
			if err != nil {
				break
			}
			g.Go(func() error {
				result, err := l.runOnce(ctx, p, round, strconv.Itoa(round*len(pairings)+i))
				if err != nil {
					return fmt.Errorf("%s: %w", p.name(), err)
				}
				p.runs[round] = result
				return nil
			})
		}
	}
	err := g.Wait()
	return cmp.Or(err, l.ctx.Err())
}

// untilTurn returns the wait for a random point of this round's part of the window.
// On httprate the starting point decides the share, so every part gets one run.
func (s *settings) untilTurn(round int, window, age time.Duration) time.Duration {
	point := (time.Duration(round)*window + rand.N(window)) / time.Duration(s.Rounds)
	return (point - age%window + window) % window
}

func (l *lab) runOnce(ctx context.Context, p *pairing, round int, key string) (outcome, error) {
	err := sleep(ctx, l.untilTurn(round, p.limit.Per, time.Since(l.opened)))
	if err != nil {
		return outcome{}, err
	}
	link, err := l.newLink(p.upstream, key)
	if err != nil {
		return outcome{}, err
	}
	// A hung client loses its requests. A deadline would tell it how long it has.
	batch, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(time.Minute+10*l.ideal(p, time.Now()), cancel).Stop()

	httpClients := make([]*http.Client, max(1, p.server.sharers))
	for i := range httpClients {
		httpClients[i] = p.client.build(p.limit)
	}
	var lost atomic.Int64
	var requests errgroup.Group
	began := time.Now()
	for i := range p.requests {
		requests.Go(func() error {
			err := get(batch, httpClients[i%len(httpClients)], link.front.URL)
			if err != nil {
				lost.Add(1)
			}
			return err
		})
	}
	failure := requests.Wait()
	took := time.Since(began)

	seen := link.close()
	ideal := l.ideal(p, seen.first)
	return outcome{
		ideal: ideal, share: float64(ideal) / float64(took), refused: seen.refused, lost: int(lost.Load()), failure: failure,
		lag: seen.lag / time.Duration(max(1, seen.trips)),
	}, seen.fault
}

// ideal is the least time for a batch whose first request reaches the server at first:
// until the last may arrive, then the work on that one, plus one mean round trip.
func (s *settings) ideal(p *pairing, first time.Time) time.Duration {
	return p.upstream.fastest(p.requests, first) + p.upstream.work + s.minDelay + s.maxDelay
}

func get(ctx context.Context, c *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := c.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("answered %s", resp.Status)
	}
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
