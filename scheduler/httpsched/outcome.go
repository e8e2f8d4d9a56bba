package httpsched

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	// shortWait is about the longest that an ordinary response takes. Waiting for less than
	// that costs little, and two events that are closer than that may have crossed on the network.
	shortWait = time.Second

	// noticeableWait is more time in the queue than dispatch alone accounts for.
	noticeableWait = shortWait / 10
)

// outcome is what came of one attempt: a response, or an error in its place.
type outcome struct {
	report   quota.Report
	parsedAt time.Time // received, but on the scheduler's clock, which the times in report are on

	credential *credential // the one that a pool gave the attempt, or nil

	sent, received time.Time
	queuedFor      time.Duration // how long the attempt waited for its turn
	pause          time.Duration // for how long the request's target was paused, once it had the report

	// These are set if there was a response.
	status      int
	header      http.Header
	date        time.Time // zero unless it has a valid Date header
	cached      bool      // it came from a cache, so it says nothing of the server's present state
	perResource bool      // it names its bucket as Discord does; see bucket.perResource
	rejected    bool      // it is a rejection of that credential
	tooCostly   bool      // a quota refused the request because it has some left, but too little

	// These are set if there was none.
	err        error
	contextErr error // that of the caller's context. err may be a cause of the caller's own, which does not match it
	unsent     bool  // the request never left
}

// good reports whether the server dealt with the request, even if only to reject it.
func (o *outcome) good() bool { return !o.report.Throttled && !o.report.Unavailable }

// succeeded reports whether the server itself, and not a cache, has done what was asked.
func (o *outcome) succeeded() bool { return o.good() && !o.cached && o.status < http.StatusBadRequest }

// plainRefusal reports whether the outcome is a refusal that cannot be a failure, as a 503 can.
func (o *outcome) plainRefusal() bool { return o.report.Throttled && !o.report.Unavailable }

// bareRefusal reports whether the outcome is a refusal that names no wait.
func (o *outcome) bareRefusal() bool { return o.report.Throttled && o.wait() == 0 }

// wait returns the wait that a refusal named, or 0.
func (o *outcome) wait() time.Duration {
	if !o.report.Throttled {
		return 0
	}
	return max(o.report.RetryAfter, 0)
}

// hasCounts reports whether the response says anything of a quota's size or of what is left.
func (o *outcome) hasCounts() bool { return len(o.report.Readings) > 0 }

// exhausted reports whether the counts show a quota with no room for another such request.
func (o *outcome) exhausted() bool {
	empty := func(r quota.Reading) bool { return r.HasRemaining && r.Remaining <= 0 }
	return o.tooCostly || slices.ContainsFunc(o.report.Readings, empty)
}

// isolatedByServer reports whether the response itself shows a setback to concern no other
// request. It may say so outright. Or it may ask not to be sent this request again, while
// giving no time at which others would fare better.
func (o *outcome) isolatedByServer() bool {
	finalWithoutWait := o.report.Final && o.wait() == 0 && !o.exhausted()
	return !o.good() && (o.report.Isolated || finalWithoutWait)
}

// suitsAnotherCredential reports whether the server turned the request away without acting, for a reason that no wait
// will mend but another credential may: it rejected this one, or the request is larger than this one's whole quota.
func (o *outcome) suitsAnotherCredential() bool {
	byLimit := o.status == http.StatusTooManyRequests || o.status == http.StatusRequestEntityTooLarge && o.hasCounts()
	return o.rejected || byLimit && o.report.Final && o.good()
}

// hadToQueue reports whether some policy held the attempt back.
func (o *outcome) hadToQueue() bool { return o.queuedFor >= noticeableWait }

// asError returns the error that statistics and logs get, or nil if the request did not fail.
func (o *outcome) asError() error {
	switch {
	case o.err != nil:
		return redactedError{errors.Join(o.err, o.contextErr)}
	case o.rejected:
		return fmt.Errorf("%s was rejected: the server answered %d", o.credential.name(), o.status)
	case !o.good(), o.status >= http.StatusInternalServerError, o.status == http.StatusTooManyRequests:
		return fmt.Errorf("the server answered %d", o.status)
	}
	return nil
}

// readResponse fills in the outcome from a response, and lets the user's inspector amend it.
func (o *outcome) readResponse(c *config, resp *http.Response) {
	o.report = c.parser.ParseResponse(resp, o.parsedAt)
	interpretStatus(resp.StatusCode, &o.report)
	if c.inspect != nil {
		wasThrottled := o.report.Throttled
		peekBody(resp, func() { c.inspect(resp, &o.report) })
		if o.report.Throttled && !wasThrottled {
			o.report.Repeatable = true // the inspector vouches that the server did not act, even if this is a 502
		}
	}

	o.status = resp.StatusCode
	o.header = resp.Header
	mayBeRejected := o.credential != nil && !o.report.Throttled && (o.report.Final || o.status >= http.StatusBadRequest)
	o.rejected = mayBeRejected && c.parser.Rejects(resp)
	o.perResource = o.report.Bucket != "" && resp.Header.Get("X-Ratelimit-Bucket") != ""
	// A header that is absent is not parsed, since the error would cost an allocation.
	if date := resp.Header.Get("Date"); date != "" {
		o.date, _ = http.ParseTime(date)
	}
	if age := resp.Header.Get("Age"); age != "" {
		seconds, _ := strconv.Atoi(strings.TrimSpace(age))
		o.cached = seconds > 0
	}
}

// interpretStatus adds to a report what a status means for this client, where the parser has
// left that open.
func interpretStatus(status int, r *quota.Report) {
	switch {
	case status == http.StatusTeapot && r.Throttled && r.Global:
		// Binance bans with a 418, and says for how long. Any other 418 is the well-known joke.
		r.Throttled = r.HasRetryAfter
		r.Global = r.HasRetryAfter
	case r.Throttled, r.Final && r.RetryAfter == 0:
		// The parser has already decided.
	case status == http.StatusServiceUnavailable:
		// This may be an outage, but it is also how nginx refuses by default.
		r.Throttled = true
		r.Unavailable = true
	case status == http.StatusBadGateway, status == http.StatusGatewayTimeout, r.Unavailable:
		r.Throttled = r.RetryAfter > 0
		r.Unavailable = true
	}
}

// readError fills in the outcome from a base transport's error.
func (o *outcome) readError(err error) {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	lookup, lookupFailed := errors.AsType[*net.DNSError](err)
	unknownHost := lookupFailed && lookup.IsNotFound
	network, _ := errors.AsType[*net.OpError](err)
	dialFailed := network != nil && (network.Op == "dial" || network.Op == "proxyconnect")
	handshakeTimedOut := strings.HasSuffix(err.Error(), "net/http: TLS handshake timeout")

	o.err = err
	if o.credential != nil {
		o.err = o.credential.censor(err)
	}
	o.report.Unavailable = true
	o.report.Final = untrusted || notTLS || unknownHost || isMalformed(err)
	o.unsent = lookupFailed || dialFailed || handshakeTimedOut
}

// isMalformed reports whether err means that net/http would not send the request at all.
// Those errors have no type, so they are known by their text.
func isMalformed(err error) bool {
	text := err.Error()
	return slices.ContainsFunc([]string{"unsupported protocol scheme", "net/http: invalid ", "http: no Host in"},
		func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
