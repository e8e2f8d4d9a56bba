package arena

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// Tells is how much a server says about its quota.
type Tells string

// From most said to least. The first four put a Retry-After on each refusal.
const (
	Delay      Tells = "delay"       // limit, remaining, and seconds to the reset, rounded up
	Stamp      Tells = "stamp"       // limit, remaining, and the reset as a Unix time
	Remaining  Tells = "remaining"   // remaining alone
	RetryAfter Tells = "retry-after" // nothing until a refusal
	Nothing    Tells = "nothing"     // a bare 429
	Only503    Tells = "503"         // a bare 503, as nginx sends by default
)

// AllTells lists every value of [Tells].
var AllTells = []Tells{Delay, Stamp, Remaining, RetryAfter, Nothing, Only503}

const (
	limitHeader     = "X-Ratelimit-Limit"
	remainingHeader = "X-Ratelimit-Remaining"
	resetHeader     = "X-Ratelimit-Reset"
)

// stampFormats are the ways in which servers write a Unix time: rounded up, rounded
// down, and to the millisecond. A world's seed picks one.
var stampFormats = []func(time.Time) string{
	func(t time.Time) string { return unixSeconds(t.Add(time.Second - time.Nanosecond)) },
	unixSeconds,
	func(t time.Time) string { return fmt.Sprintf("%.3f", float64(t.UnixMilli()+1)/1000) },
}

// acceptance is the answer to a request that the limiter accepted at now. As with real
// middleware, the counts date from before the work, and the Date from after it.
func (w World) acceptance(state quotaState, now time.Time) answer {
	header := w.quotaHeaders(state, now)
	header.Set("Date", httpDate(now.Add(w.Work+w.Skew)))
	return answer{status: http.StatusOK, header: header, work: w.Work}
}

// refusal is the answer to a request that the limiter refused at now.
func (w World) refusal(state quotaState, now time.Time) answer {
	if w.Tells == Only503 {
		return answer{status: http.StatusServiceUnavailable}
	}
	header := w.quotaHeaders(state, now)
	header.Set("Date", httpDate(now.Add(w.Skew)))
	if w.Tells != Nothing {
		wait := state.next.Sub(now)
		if state.retryAfter > 0 {
			wait = state.retryAfter
		}
		header.Set("Retry-After", wholeSeconds(wait))
	}
	return answer{status: http.StatusTooManyRequests, header: header}
}

func (w World) quotaHeaders(state quotaState, now time.Time) http.Header {
	switch w.Tells {
	case Delay:
		return countHeaders(state.limit, state.remaining, wholeSeconds(state.reset.Sub(now)))
	case Stamp:
		format := stampFormats[w.Seed%uint64(len(stampFormats))]
		return countHeaders(state.limit, state.remaining, format(state.reset.Add(w.Skew)))
	case Remaining:
		return http.Header{remainingHeader: {strconv.Itoa(state.remaining)}}
	default:
		return http.Header{}
	}
}

func countHeaders(limit, remaining int, reset string) http.Header {
	return http.Header{
		limitHeader:     {strconv.Itoa(limit)},
		remainingHeader: {strconv.Itoa(remaining)},
		resetHeader:     {reset},
	}
}

func unixSeconds(t time.Time) string {
	return strconv.FormatInt(t.Unix(), 10)
}

// wholeSeconds rounds up.
func wholeSeconds(d time.Duration) string {
	return strconv.Itoa(divideUp(d, time.Second))
}
