package promises_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice/scheduler"
)

// An event is one entry of a trace: a step being taken, or something that a user could
// see happen.
type event struct {
	At   time.Duration // since the case began
	Beat int           // rises whenever the player has let the scheduler come to rest
	Kind eventKind

	Step *step
	Job  int // the job concerned, or none
	// Other is the parent of a submitted job, the endpoint of a pause, or the member on which a job starts.
	Other   int
	Awaited []int // the jobs of an awaitStep
	Items   []int // those of a batch that starts

	Stats *scheduler.TargetStats // of a statsStep or the finishStep

	Ends  ending // of an attempt that has ended
	Value int    // of a job that has resolved
	Err   error
}

// none stands for no job, no endpoint or no member.
const none = -1

type eventKind string

const (
	stepped  eventKind = "step"
	returned eventKind = "Submit returns" // recorded only if it may have waited for room
	started  eventKind = "start"
	ended    eventKind = "end"
	resolved eventKind = "resolve"
	yielded  eventKind = "loop body runs" // of a waiting job's AsCompleted or Stream
	woke     eventKind = "wait ends"
	drained  eventKind = "shutdown returns"
)

func (e event) String() string {
	var what any
	switch e.Kind {
	case stepped:
		what = brief(e.Step)
		if e.Other != none {
			what = fmt.Sprint(what, " with ", e.Other)
		}
		if e.Awaited != nil {
			what = fmt.Sprint(what, " for ", e.Awaited)
		}
	case started:
		what = ""
		if e.Other != none {
			what = fmt.Sprint("on member ", e.Other)
		}
		if e.Items != nil {
			what = fmt.Sprint(what, " with items ", e.Items)
		}
	case returned, yielded:
		what = ""
	case ended:
		what = e.Ends
	default:
		what, _, _ = strings.Cut(fmt.Sprint(e.Err), "\n")
	}
	return fmt.Sprintf("%8v #%-3d job %-2d %s %v", e.At, e.Beat, e.Job, e.Kind, what)
}

var emptyField = regexp.MustCompile(`"\w+":(0|false|null)\b,?`)

// brief prints v without its empty fields.
func brief(v any) string {
	text, _ := json.Marshal(v) // scripts hold nothing that can fail
	return strings.ReplaceAll(emptyField.ReplaceAllString(string(text), ""), `"`, "")
}

// describe prints a failed case for a person to read.
func describe(s *script, trace []event) string {
	var b strings.Builder
	for i, v := range s.Values {
		fmt.Fprintln(&b, "value", i, brief(v))
	}
	for i, p := range s.Places {
		fmt.Fprintln(&b, "place", i, brief(p))
	}
	for i, m := range s.Members {
		fmt.Fprintln(&b, "member", i, brief(m))
	}
	for i, batcher := range s.Batchers {
		fmt.Fprintln(&b, "batcher", i, brief(batcher))
	}
	for i, values := range s.Limiters {
		fmt.Fprintln(&b, "limiter", i, values)
	}
	fmt.Fprintln(&b, "running limit", s.RunningLimit, "queue limit", s.QueueLimit)
	for _, e := range trace {
		fmt.Fprintln(&b, e)
	}
	return b.String()
}
