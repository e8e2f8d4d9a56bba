package batch

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
)

// tally counts lines.
type tally struct {
	succeeded, failed, uncertain, bad int64

	skipped  int64 // succeeded in an earlier run
	withheld int64 // did not get all of --header
}

// done returns how many lines this run has dealt with.
func (t tally) done() int64 { return t.succeeded + t.failed + t.uncertain + t.bad }

// report writes a run's results and messages, and counts them. It is safe for concurrent use.
type report struct {
	// writing guards the streams. It is not the lock of the counts, since a write may wait for the progress bar,
	// which reads those.
	writing           sync.Mutex
	results, messages io.Writer
	writeErr          error // the first failure to write a result

	counting sync.Mutex
	counts   tally
}

// count adds one to a field of the report's counts.
func (r *report) count(field *int64) {
	r.counting.Lock()
	defer r.counting.Unlock()
	*field++
}

func (r *report) tally() tally {
	r.counting.Lock()
	defer r.counting.Unlock()
	return r.counts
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
	r.count(&r.counts.bad)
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
		r.count(&r.counts.failed)
	default:
		r.count(&r.counts.succeeded)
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

func (r *report) uncertainLine(number int) {
	r.say("line %d is uncertain: its request was sent, and the server may have acted on it", number)
	r.count(&r.counts.uncertain)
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
	t := r.tally()
	if t.withheld > 0 {
		r.say("%s for other hosts did not get every --header; see --header-host", plural(t.withheld, "line"))
	}
	summary := fmt.Sprintf("%d succeeded, %d failed", t.succeeded, t.failed)
	if t.uncertain > 0 {
		r.say("check the uncertain lines at the server; a resumed run sends them again only with --repeat-uncertain")
		summary += fmt.Sprintf(", %d uncertain", t.uncertain)
	}
	summary += ", " + plural(t.bad, "bad line")
	if t.skipped > 0 {
		summary += fmt.Sprintf(", %d skipped that had succeeded", t.skipped)
	}
	r.say("%s, in %v", summary, took.Round(time.Millisecond))
}

func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
