package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sourcegraph/conc/panics"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/cmd/sluice/internal/spending"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// These bound memory. A line that is under way has a goroutine, and waits for its quota or for its response.
// One that has been read ahead is little more than its text.
const (
	readAhead      = 20_000
	readAheadBytes = 2 * input.MaxLine // includes the lines under way

	// The run has room for the shares of slowHosts hosts, so it takes that many slow ones to hold up the rest.
	leastHostShare = 64
	slowHosts      = 16
)

// hostShare returns the most lines that one host may have under way.
func (s *settings) hostShare() int { return max(leastHostShare, min(s.Parallel, readAhead)) }

func (s *settings) mostUnderWay() int { return slowHosts * s.hostShare() }

// idempotentGrace is how long an idempotent request has to finish once the run stops. It is short, since the
// next run can make the request again.
const idempotentGrace = time.Second

var errInterrupted = errors.New("interrupted")

// run is one pass through the input.
type run struct {
	*settings
	report   *report
	client   *client
	journal  *journal.Journal // nil without --output
	spending *spending.Record // likewise

	// ctx ends when the run is to stop, and its cause says why. No request leaves after that. Those in flight
	// go on until shortGrace ends if they are idempotent, and otherwise until longGrace does.
	ctx                   context.Context
	stop                  context.CancelCauseFunc
	shortGrace, longGrace context.Context
	unwatchInterrupt      func() bool

	// Lines wait in lineQueue until they are under way. Submitting waits at its queue limit and for readAheadBudget,
	// which keeps the reader from running ahead.
	lineQueue       *scheduler.Scheduler
	hosts           *scheduler.Keyed
	readAheadBudget *semaphore.Weighted // in bytes

	read    atomic.Int64 // the lines so far that had not succeeded before
	allRead atomic.Bool

	// Only the goroutine that reads the input uses these.
	hasSubmitted bool
	warned       map[urls.Origin]bool // the hosts that have been named for not getting a header
}

// newRun returns a run that stops when interrupt ends.
func newRun(interrupt context.Context, s *settings, report *report) *run {
	r := &run{settings: s, report: report, client: newClient(s), readAheadBudget: semaphore.NewWeighted(readAheadBytes)}
	r.warned = map[urls.Origin]bool{}
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	r.unwatchInterrupt = context.AfterFunc(interrupt, func() { r.stop(errInterrupted) })
	context.AfterFunc(r.ctx, func() { _ = r.client.quotaQueue.Close() }) // it fails the waiting requests, and no others
	r.shortGrace = outlast(r.ctx, min(idempotentGrace, s.Grace))
	r.longGrace = outlast(r.ctx, s.Grace)

	r.lineQueue = scheduler.New(scheduler.WithRunningLimit(s.mostUnderWay()), scheduler.WithQueueLimit(readAhead))
	r.hosts = r.lineQueue.PerKey("host", func(string) (policy.Policy, error) { return policy.NewGate(int64(s.hostShare()), 0), nil })
	return r
}

// outlast returns a context that ends some time after ctx does.
func outlast(ctx context.Context, by time.Duration) context.Context {
	later, cancel := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return later
}

func (r *run) close() {
	r.unwatchInterrupt()
	r.stop(nil)
	r.client.http.CloseIdleConnections()
}

// stopIfUnwritten stops the run if err, which is from a write to the output or the journal, is not nil.
func (r *run) stopIfUnwritten(err error) {
	if err != nil {
		r.stop(fmt.Errorf("writing the results: %w", err))
	}
}

// runAll deals with every line, and returns once nothing more will be written.
func (r *run) runAll(source io.Reader) error {
	began := time.Now()
	toDo, err := r.survey(source)
	if err != nil {
		r.stop(err)
		return context.Cause(r.ctx)
	}

	stopProgress := r.showProgress(toDo, source)
	if err := r.eachLineToDo(source, r.submit); err != nil {
		r.stop(err)
	}
	r.allRead.Store(true)
	r.awaitLines()
	stopProgress()

	r.report.summarise(time.Since(began))
	return context.Cause(r.ctx)
}

// awaitLines waits for the lines that have been submitted, and explains the wait if the run stops meanwhile.
func (r *run) awaitLines() {
	stopped := r.lineQueue.Wait(r.ctx) != nil
	if stopped && r.client.quotaQueue.Stats(scheduler.MaxKeys(0)).Running > 0 {
		r.report.say("stopping; waiting at most %v (--grace) for the requests in flight", r.Grace)
	}
	_ = r.lineQueue.Shutdown(context.Background()) // with no deadline it cannot fail
}

// submit reports a line that cannot be sent, and queues any other.
func (r *run) submit(line input.Line) error {
	r.read.Add(1)
	request, err := input.Parse(line, r.base)
	if err != nil {
		r.report.badLine(line, err)
		return nil
	}
	if status := r.statusOf(line); status != journal.Unfinished && !r.RepeatUncertain {
		r.stopIfUnwritten(r.report.stillUncertain(request, status))
		return nil
	}
	host := urls.OriginOf(request.URL)
	if !r.hasSubmitted {
		r.hasSubmitted = true
		if err := r.headers.trustByDefault(host, r.journal); err != nil {
			return fmt.Errorf("--output: %w", err)
		}
	}
	r.warnIfWithheld(line, host)

	size := int64(len(line.Text))
	if err := r.readAheadBudget.Acquire(r.ctx, size); err != nil {
		return err
	}
	scheduler.Submit(r.ctx, r.hosts.For(string(host)), func(context.Context) (struct{}, error) {
		defer r.readAheadBudget.Release(size)
		// Nobody awaits the future, so a panic that was left to it would lose the line without a word.
		if recovered := panics.Try(func() { r.runLine(request) }); recovered != nil {
			r.stop(fmt.Errorf("line %d: %w", line.Number, recovered.AsError()))
		}
		return struct{}{}, nil
	})
	return nil
}

func (r *run) runLine(request *input.Request) {
	if result := r.resultOf(request); result != nil {
		r.stopIfUnwritten(r.report.write(result))
	}
}

// warnIfWithheld says so if a line's host is not to have all of --header.
func (r *run) warnIfWithheld(line input.Line, host urls.Origin) {
	const mostWarnings = 5 // the summary counts the rest

	if !r.headers.withholds(host) {
		return
	}
	r.report.withheld.Add(1)
	if !r.warned[host] && len(r.warned) < mostWarnings {
		r.warned[host] = true
		r.report.say("line %d: %s", line.Number, r.headers.explainWithholding(host))
	}
}
