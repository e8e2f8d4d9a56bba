package batch

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"slices"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// exchange follows one line's request through all its attempts and redirects. It travels in the request's
// context, and is used only on the goroutine that makes the request.
type exchange struct {
	run        *run
	request    *input.Request
	idempotent bool
	cancel     context.CancelFunc // ends the request's context, which rules out another attempt

	// mayHaveActed is set from when a request that is not idempotent leaves, until the server turns it down.
	mayHaveActed bool
}

type exchangeKey struct{}

func exchangeOf(req *http.Request) *exchange { return req.Context().Value(exchangeKey{}).(*exchange) }

// isIdempotent reports whether sending a request twice has the effect of sending it once (RFC 9110, section 9.2.2).
func isIdempotent(method string, header http.Header) bool {
	methods := []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete}
	return slices.Contains(methods, method) || header.Get("Idempotency-Key") != "" || header.Get("X-Idempotency-Key") != ""
}

// resultOf makes a line's request, and returns its result. It returns nil if the run stopped first, and the line
// can simply be run next time.
func (r *run) resultOf(request *input.Request) *journal.Result {
	header := r.headers.forRequest(request)
	e := &exchange{run: r, request: request, idempotent: isIdempotent(request.Method, header)}
	grace := r.longGrace
	if e.idempotent {
		grace = r.shortGrace
	}
	ctx, cancel := context.WithCancel(context.WithValue(grace, exchangeKey{}, e))
	defer cancel()
	e.cancel = cancel

	result, err := r.client.send(ctx, request, header, r.boundsFor(request.Method))
	if errors.Is(err, scheduler.ErrClosed) || err != nil && grace.Err() != nil {
		if !e.mayHaveActed {
			return nil
		}
		result.Error = "the run stopped while the request was in flight"
	}
	result.Uncertain = result.Failed() && e.mayHaveActed
	if !result.Failed() && r.journal != nil { // the next run checks a line that has succeeded against its fingerprint
		r.stopIfUnwritten(r.journal.Mark(request.Line, e.mayHaveActed))
	}
	return result
}

// isUnsafe reports whether sending req twice could make the server act twice. That is not so once a redirect has
// turned the line's request into a GET, and what becomes of that GET does not undo what the server has done.
func (e *exchange) isUnsafe(req *http.Request) bool {
	return !e.idempotent && req.Method == e.request.Method
}

func (e *exchange) setMayHaveActed(acted bool) error {
	if e.run.journal != nil {
		if err := e.run.journal.Mark(e.request.Line, acted); err != nil {
			return err
		}
	}
	e.mayHaveActed = acted
	return nil
}

// leaving records an attempt. If it fails, the attempt must not leave.
func (e *exchange) leaving(req *http.Request) error {
	if e.run.spending != nil {
		if err := e.run.spending.Sending(e.run.client.transport.QuotaKey(req)); err != nil {
			return err
		}
	}
	if e.isUnsafe(req) {
		return e.setMayHaveActed(true)
	}
	return nil
}

// watchedTransport lies under the client's queue, so it sees each attempt as it leaves.
type watchedTransport struct{ *http.Transport }

// RoundTrip records an attempt once it has a connection, which is the last moment before it is written.
func (t watchedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	e := exchangeOf(req)
	left := false
	ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		err := e.leaving(req)
		left = err == nil
		if !left {
			e.run.stopIfUnwritten(err)
			_ = got.Conn.Close() // a hook has no other way to keep the request back
		}
	}})
	resp, err := t.Transport.RoundTrip(req.WithContext(ctx))
	if err != nil && left && e.isUnsafe(req) && !e.run.RepeatUncertain {
		e.cancel() // otherwise httpsched would retry a completion at an LLM vendor, which may then bill for both
	}
	return resp, err
}

// inspect sees the response to each attempt, before the client decides whether to make another.
func inspect(resp *http.Response, report *quota.Report) {
	e := exchangeOf(resp.Request)
	if e.run.spending != nil {
		e.run.spending.Answered()
	}
	if e.isUnsafe(resp.Request) && turnedDown(resp.StatusCode, report) {
		e.run.stopIfUnwritten(e.setMayHaveActed(false))
	}
}

// turnedDown reports whether a response says that the server has not done what was asked.
func turnedDown(status int, report *quota.Report) bool {
	switch status {
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return false // a gateway lost its connection or timed out, and knows no more than we would
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusNotImplemented, http.StatusServiceUnavailable:
		return true
	}
	if status >= http.StatusInternalServerError {
		return report.Throttled || report.Repeatable // a server may fail after it has committed
	}
	return status >= http.StatusBadRequest || report.Throttled
}
