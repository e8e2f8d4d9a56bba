package batch

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
)

// report writes a run's results and messages, and counts its lines. It is safe for concurrent use.
type report struct {
	// writing guards the streams. The counts are not under it, since a write may wait for the progress bar, which reads them.
	writing           sync.Mutex
	results, messages io.Writer
	writeErr          error // the first failure to write a result

	succeeded, failed, uncertain, bad atomic.Int64

	skipped  atomic.Int64 // succeeded in an earlier run
	withheld atomic.Int64 // did not get all of --header
}

// done returns how many lines this run has dealt with.
func (r *report) done() int64 {
	return r.succeeded.Load() + r.failed.Load() + r.uncertain.Load() + r.bad.Load()
}

// redirect changes the streams, and returns a func that changes them back.
func (r *report) redirect(results, messages io.Writer) (undo func()) {
	r.writing.Lock()
	defer r.writing.Unlock()
	oldResults, oldMessages := r.results, r.messages
	r.results = results
	r.messages = messages
	return func() { r.redirect(oldResults, oldMessages) }
}

// say writes a message.
func (r *report) say(format string, args ...any) {
	r.writing.Lock()
	defer r.writing.Unlock()
	fmt.Fprintf(r.messages, "sluice: "+format+"\n", args...)
}

func (r *report) badLine(line input.Line, why error) {
	r.say("line %d: %v", line.Number, why)
	r.bad.Add(1)
}

// write is not buffered, so a result is safe as soon as it is counted.
func (r *report) write(result *journal.Result) error {
	if err := r.writeLine(result.Encode()); err != nil {
		return err
	}
	switch {
	case result.Uncertain:
		r.uncertainLine(result.Line)
	case result.Failed():
		r.failedLine(result)
	default:
		r.succeeded.Add(1)
	}
	return nil
}

// writeLine writes nothing more after a failure. That may have left part of a line, which can be mended only
// while it is the last.
func (r *report) writeLine(line []byte) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	if r.writeErr == nil {
		_, r.writeErr = r.results.Write(line)
	}
	return r.writeErr
}

// failedLine counts a failure, and names the first few. A wrong key or a dead host is then plain long before the summary.
func (r *report) failedLine(result *journal.Result) {
	const mostNamed = 3
	failures := r.failed.Add(1)
	if failures <= mostNamed {
		r.say("line %d failed: %s", result.Line, cmp.Or(result.Error, fmt.Sprint("the status is ", result.Status)))
	}
}

func (r *report) uncertainLine(number int) {
	r.say("line %d is uncertain: its request was sent, and the server may have acted on it", number)
	r.uncertain.Add(1)
}

// stillUncertain reports a line that an earlier run left uncertain, and gives it a result if it has none.
func (r *report) stillUncertain(request *input.Request, status journal.Status) error {
	if status == journal.Uncertain {
		r.uncertainLine(request.Number)
		return nil
	}
	result := newResult(request)
	result.Error = "an earlier run ended while the request was in flight"
	result.Uncertain = true
	return r.write(result)
}

func (r *report) summarise(took time.Duration) {
	if r.withheld.Load() > 0 {
		r.say("%s for other hosts did not get every --header; see --header-host", plural(r.withheld.Load(), "line"))
	}
	summary := fmt.Sprintf("%d succeeded, %d failed", r.succeeded.Load(), r.failed.Load())
	if r.uncertain.Load() > 0 {
		r.say("check the uncertain lines at the server; a resumed run sends them again only with --repeat-uncertain")
		summary += fmt.Sprintf(", %d uncertain", r.uncertain.Load())
	}
	summary += ", " + plural(r.bad.Load(), "bad line")
	if r.skipped.Load() > 0 {
		summary += fmt.Sprintf(", %d skipped that had succeeded", r.skipped.Load())
	}
	r.say("%s, in %v", summary, took.Round(time.Millisecond))
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
