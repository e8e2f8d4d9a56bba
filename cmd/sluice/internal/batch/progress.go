package batch

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/sluice/sluice/scheduler/statuspage"
)

const (
	barRefresh = 200 * time.Millisecond
	barWidth   = 30

	// In a log, the gap between two lines of progress doubles from the first to the longest.
	firstLogGap   = 2 * time.Second
	longestLogGap = time.Minute
)

// progress is how far a run has come. It leaves out the lines that succeeded in earlier runs.
type progress struct {
	done, total  int64
	totalUnknown bool // total is only what has been read so far
	elapsed      time.Duration
	queue        statuspage.Status
}

func (p progress) counts() string {
	if p.totalUnknown {
		return fmt.Sprintf("%d/%d+", p.done, p.total)
	}
	return fmt.Sprintf("%d/%d", p.done, p.total)
}

// estimate says how long is left. The scheduler knows how long its queued requests will take. Each line after those is
// expected to take the mean time of the lines that are done or queued.
func (p progress) estimate() string {
	const longest = 1e9 // seconds; a Duration cannot hold ten times that

	backlog := max(p.queue.QueueEnds.Sub(p.queue.Time), 0).Seconds()
	if p.done == 0 && backlog <= p.elapsed.Seconds() { // the time goes into responses, and none has come to show how much
		return "estimating"
	}
	doneOrQueued := max(p.done+int64(p.queue.Queued), 1)
	perLine := (p.elapsed.Seconds() + backlog) / float64(doneOrQueued)
	laterLines := max(p.total-doneOrQueued, 0)
	left := math.Round(backlog + float64(laterLines)*perLine)
	text := (time.Duration(min(left, longest)) * time.Second).String()
	if p.totalUnknown {
		return "at least " + text + " left"
	}
	return "about " + text + " left"
}

// String returns the progress on one line.
func (p progress) String() string {
	return strings.TrimSuffix(p.counts()+", "+p.estimate()+", "+p.queue.Waiting, ", ")
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// showProgress shows the run's progress until stop is called, unless the input is being typed. toDo is as survey returns it.
func (r *run) showProgress(toDo int64, source io.Reader) (stop func()) {
	began := time.Now()
	current := func() progress {
		return progress{
			done:         r.report.done(),
			total:        max(toDo, r.read.Load()),
			totalUnknown: toDo == 0 && !r.allRead.Load(),
			elapsed:      time.Since(began),
			queue:        statuspage.Read(r.client.quotaQueue),
		}
	}
	switch {
	case isTerminal(source):
		return func() {}
	case isTerminal(r.report.messages):
		return drawProgress(r.report, current)
	}
	return logProgress(r.report, current)
}

func logProgress(report *report, current func() progress) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var logger sync.WaitGroup
	logger.Go(func() {
		for gap := firstLogGap; ; gap = min(2*gap, longestLogGap) {
			select {
			case <-time.After(gap):
				report.say("%v", current())
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		logger.Wait()
	}
}

// drawProgress keeps a bar, and the reason for any wait, below whatever else goes to the terminal.
func drawProgress(report *report, current func() progress) (stop func()) {
	terminal, results := report.messages, report.results
	screen := mpb.New(mpb.WithOutput(terminal), mpb.WithWidth(barWidth), mpb.WithRefreshRate(barRefresh))
	if isTerminal(results) {
		results = screen
	}
	undoRedirect := report.redirect(results, screen)

	// Each part is drawn from a reading of its own, since mpb draws them on several goroutines.
	text := func(of func(progress) string) decor.Decorator {
		return decor.Any(func(decor.Statistics) string { return of(current()) })
	}
	style := mpb.BarStyle().Build()
	filler := mpb.BarFillerFunc(func(w io.Writer, s decor.Statistics) error {
		p := current()
		s.Current, s.Total = p.done, p.total
		return style.Fill(w, s)
	})
	// Add fails only after Wait.
	bar, _ := screen.Add(0, filler, mpb.PrependDecorators(text(progress.counts)), mpb.AppendDecorators(text(progress.estimate)))
	reason := screen.New(0, mpb.NopStyle(), mpb.PrependDecorators(text(func(p progress) string { return p.queue.Waiting })))
	return func() {
		undoRedirect()
		fmt.Fprint(terminal, "\r") // an echoed ^C has moved the cursor from where the bar expects it
		bar.Abort(true)
		reason.Abort(true)
		screen.Wait()
	}
}
