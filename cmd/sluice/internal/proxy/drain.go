package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sourcegraph/conc"

	"github.com/sluice/sluice/scheduler"
)

const (
	// drainPoll is how often a drain looks at what is left.
	drainPoll = 50 * time.Millisecond

	// answerGrace is how long clients have to take the own answers that they get at the end of a drain.
	answerGrace = time.Second
)

// errCutOff ends the requests that are still under way at the end of a drain.
var errCutOff = errors.New("the proxy stopped first")

// drain takes no more requests, and serves those that it has for up to the drain timeout. Any that cannot start in that
// time get an own answer. Any that are still under way at its end are cut off, with an own answer if no response has begun.
func (s *server) drain() {
	timeout := s.proxy.current().config.DrainTimeout
	deadline := time.Now().Add(timeout)
	if active := s.proxy.activeRequests(); active > 0 {
		s.log.Printf("stopping: %d requests have %v to finish; signal again to stop at once", active, timeout)
	}

	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(answerGrace))
	defer cancel()
	var shutdown conc.WaitGroup
	shutdown.Go(func() { _ = s.http.Shutdown(ctx) }) // if it runs out of time, the rest is cut off below

	// Shutdown alone would not wait for WebSockets.
	for s.proxy.activeRequests() > 0 && ctx.Err() == nil {
		if !time.Now().Before(deadline) || s.proxy.allWaitPast(deadline) {
			_ = s.proxy.scheduler().Close() // it never fails
		}
		time.Sleep(drainPoll)
	}
	shutdown.Wait()

	if active := s.proxy.activeRequests(); active > 0 {
		s.log.Printf("cutting off %d requests", active)
	}
	s.cutOff(errCutOff)
	answersCtx, cancelAnswers := context.WithTimeout(context.Background(), answerGrace)
	defer cancelAnswers()
	_ = s.http.Shutdown(answersCtx) // if it runs out of time, Close ends the rest
	_ = s.http.Close()              // the listener is closed already
}

// allWaitPast reports whether every request is queued, and none can start before a deadline. One that is under way may yet
// need another attempt, and one that is sending its body has yet to queue.
func (p *proxy) allWaitPast(deadline time.Time) bool {
	stats := p.scheduler().Stats()
	return int64(stats.Queued) == p.activeRequests() && allHeldPast(stats.TargetStats, deadline)
}

// allHeldPast reports whether every queue at and below a target is held until after a deadline.
func allHeldPast(target scheduler.TargetStats, deadline time.Time) bool {
	if target.Queued == 0 {
		return true
	}
	for _, below := range slices.Concat(target.Children, target.Keys) {
		if !allHeldPast(below, deadline) {
			return false
		}
	}
	return target.Hold != nil && target.Hold.Until.After(deadline)
}
