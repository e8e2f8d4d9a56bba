package httpsched

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// roundTrip is one call of RoundTrip, over all its attempts. It runs on the caller's
// goroutine, without the directory's lock.
type roundTrip struct {
	transport *Transport
	req       *http.Request
	state     requestState // the part that is shared with the directory

	attempts     int
	readyAt      time.Time      // when the latest attempt could have left, had nothing held it
	outcome      outcome        // of the latest attempt
	lastResponse *http.Response // a copy in memory, for the caller if the next attempt never starts

	// cleanUp frees these, unless they have been handed to the base transport or to the caller.
	body          requestBody
	reservation   *scheduler.Reservation
	timeoutCtx    context.Context // nil unless the attempt has a timeout
	cancelTimeout context.CancelFunc
	resp          *http.Response
}

// describe fills in what the directory needs to know of the request. That may mean reading
// the body, so it is done before the directory is locked. target is the context's, or nil.
func (rt *roundTrip) describe(target scheduler.Target) {
	t, r, req := rt.transport, &rt.state, rt.req
	r.userTarget = target
	if target == nil {
		r.pattern = t.patterns.match(req)
	}
	r.noVendorRules = t.noVendorRules || target != nil
	_, r.hasDeadline = req.Context().Deadline()
	r.summary = vendors.Request{
		Method:    methodOf(req),
		Host:      hostOf(req.URL),
		Path:      req.URL.Path,
		Operation: req.Header.Get("X-Amz-Target"),
		KeyHash:   keyHashOf(req),
	}
	r.hashes = scopeHashesOf(t.directory.hasher, req, r.summary.Host)
	r.signature = vendors.SignatureOf(req, func() string { return rt.body.text(req.ContentLength) })
	if rt.body.mayBeJSON(req) && t.directory.wantsBody(r) {
		r.summary.ReadBody(rt.body.text(req.ContentLength))
	}
}

// hasUserPolicies reports whether the request may be under a policy that the user supplied.
// Such a policy may need to know when the request was written, and when its body was closed.
// Without one, the request is usually spared the cost of finding that out.
func (rt *roundTrip) hasUserPolicies() bool {
	onEveryRequest := rt.transport.parent != nil || rt.transport.policyPerKey != nil
	return onEveryRequest || rt.state.hasUserTarget() || rt.state.pattern != nil
}

// run waits for the request's turn and sends it, until there is a result for the caller.
func (rt *roundTrip) run(opts []scheduler.JobOption) (*http.Response, error) {
	ctx, cancel := queueContext(rt.req.Context(), rt.state.expectedLatency, rt.state.sendBy)
	defer cancel()
	rt.readyAt = rt.state.began
	var err error
	rt.reservation, err = scheduler.Reserve(ctx, rt.state.movable, opts...)
	if err == nil {
		err = rt.body.buffer(rt.req, rt.state.poolState != nil) // only now, so that a long queue holds no copies of bodies
	}
	for err == nil {
		if rt.state.poolState != nil && !rt.takeCredential() {
			rt.reservation, err = rt.retry(ctx, 0)
			continue
		}
		decision := rt.attempt()
		if !decision.retry || !rt.mayRetry(ctx, decision.backoff) {
			return rt.deliver()
		}
		rewound := rt.body.rewind()
		if !rewound {
			return rt.deliver()
		}
		rt.setResponseAside()
		rt.stopTimeout()
		if decision.stepBack {
			rt.reservation.StepBack()
		}
		rt.readyAt = time.Now().Add(decision.backoff)
		rt.reservation, err = rt.retry(ctx, decision.backoff)
	}
	return rt.resultOfFailedWait(err)
}

// retry gives up the reservation, and waits for another.
func (rt *roundTrip) retry(ctx context.Context, backoff time.Duration) (*scheduler.Reservation, error) {
	r := &rt.state
	if p := r.poolState; p != nil {
		p.pool.rejoin(r, rt.attemptsLeft())
		if !p.giveUpAt.IsZero() {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, p.giveUpAt)
			defer cancel()
		}
	}
	return rt.reservation.Retry(ctx, r.movable, backoff)
}

// attemptsLeft returns how many more attempts WithAttempts allows.
func (rt *roundTrip) attemptsLeft() int {
	return cmp.Or(rt.transport.maxAttempts, math.MaxInt) - rt.attempts
}

// queueContext returns the context in which a request waits for its turn. The context ends
// at sendBy, unless that is zero. It also ends early enough for a response to come before the
// caller's deadline. A request that left later would spend quota, and be acted on, after its
// caller had gone; under a backlog, every request would.
func queueContext(ctx context.Context, latency time.Duration, sendBy time.Time) (context.Context, context.CancelFunc) {
	// The latency may be overestimated, so a request always gets an eighth of its time to start in.
	const startDivisor = 8

	end := sendBy
	if deadline, ok := ctx.Deadline(); ok && latency > 0 {
		left := time.Until(deadline)
		latestStart := deadline.Add(-min(latency, left-left/startDivisor))
		if end.IsZero() || latestStart.Before(end) {
			end = latestStart
		}
	}
	if end.IsZero() {
		return ctx, func() {}
	}
	return context.WithDeadline(ctx, end)
}

// attempt sends the request once, and tells the directory and the policies what came of it.
func (rt *roundTrip) attempt() retryDecision {
	rt.attempts++
	o := &rt.outcome
	*o = outcome{sent: time.Now()}
	if p := rt.state.poolState; p != nil {
		o.credential = p.credential
	}
	o.queuedFor = o.sent.Sub(rt.readyAt)
	err := rt.send()
	o.received = time.Now()
	o.parsedAt = rt.reservation.Now()
	if err == nil {
		o.readResponse(&rt.transport.config, rt.resp)
		if o.credential != nil && o.status >= http.StatusBadRequest {
			rt.reservation.BlameMember() // a credential may be suspended, or lack access to a model
		}
	} else {
		o.readError(err)
		o.contextErr = rt.req.Context().Err()
		if o.report.Final || o.contextErr != nil {
			return noRetry // a bad request or a caller who has left says nothing of the server
		}
	}
	decision := rt.transport.directory.record(&rt.state, o, rt.reservation)
	if p := rt.state.poolState; p != nil {
		decision = p.pool.amendDecision(&rt.state, o, decision)
	}
	rt.state.pendingWrites.flush(rt.req.Context())
	return decision
}

// send passes the request to the base transport. It sets rt.resp unless it returns an error.
func (rt *roundTrip) send() error {
	req, ctx := rt.req, rt.req.Context()
	timeout := rt.reservation.RunTimeout()
	if timeout > 0 {
		ctx, rt.cancelTimeout = context.WithTimeoutCause(ctx, timeout, scheduler.ErrRunTimeout)
		rt.timeoutCtx = ctx
	}
	hasDocumented := len(rt.transport.documented) > 0 || len(rt.transport.unitLimits) > 0
	mayHaveWindows := rt.hasUserPolicies() || hasDocumented || rt.state.hasVendorLimits.Load()
	if mayHaveWindows {
		ctx = traceWrite(ctx, rt.reservation)
	}
	body := rt.body.take() // the base transport closes it
	if timeout > 0 || mayHaveWindows || rt.body.replaced {
		req = req.WithContext(ctx) // a copy, since a RoundTripper must not change its request
		req.Body = body
	}

	base := rt.transport.base
	if c := rt.outcome.credential; c != nil {
		base = c
	}
	resp, err := base.RoundTrip(req) //nolint:bodyclose // cleanUp closes it, unless the caller gets it
	switch {
	case err != nil && timeout > 0 && errors.Is(context.Cause(ctx), scheduler.ErrRunTimeout):
		return scheduler.ErrRunTimeout
	case err != nil:
		return err
	case resp == nil:
		return errNoResponse
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	resp.Request = cmp.Or(resp.Request, req) // some of package hdr's signs depend on the path
	rt.resp = resp
	return nil
}

// traceWrite returns a context that tells the policies when its request has been written,
// which is when a window's margin begins. If the base transport calls no trace hooks, the
// request is taken to be written at once.
func traceWrite(ctx context.Context, reservation *scheduler.Reservation) context.Context {
	reservation.Sent()
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { reservation.Unsent() },
		WroteRequest: func(httptrace.WroteRequestInfo) { reservation.Sent() },
	})
}

// mayRetry reports whether another attempt, which would start after backoff, is allowed, safe and
// in time. If it would be too late, the result in hand tells the caller more than a timeout would.
func (rt *roundTrip) mayRetry(queueCtx context.Context, backoff time.Duration) bool {
	outOfAttempts := rt.attemptsLeft() == 0
	deadline, hasDeadline := queueCtx.Deadline()
	tooLate := hasDeadline && time.Until(deadline) <= backoff
	return !outOfAttempts && !tooLate && safeToRepeat(rt.req, &rt.outcome)
}

// setResponseAside frees the connection of the latest attempt, and keeps a copy of its response.
func (rt *roundTrip) setResponseAside() {
	rt.lastResponse = nil
	if rt.resp == nil {
		return
	}
	buffered := bufferBody(rt.resp)
	if buffered {
		rt.lastResponse = rt.resp
	}
	rt.resp = nil
}

// deliver hands the latest attempt's result to the caller. If the reservation or the timeout
// must last until the response has been read, the body takes them over.
func (rt *roundTrip) deliver() (*http.Response, error) {
	resp := rt.resp
	rt.resp = nil
	if resp == nil {
		return nil, rt.outcome.err
	}
	// After a 101 the body is the connection, and no longer part of the request.
	hasBody := resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
	bodyMatters := rt.hasUserPolicies() || rt.cancelTimeout != nil || rt.state.hasOutputCost.Load()
	if hasBody && bodyMatters {
		ctx := cmp.Or(rt.timeoutCtx, rt.req.Context())
		resp.Body = newHeldBody(ctx, resp.Body, rt.reservation, rt.outcome.asError(), rt.cancelTimeout)
		rt.reservation = nil
		rt.cancelTimeout = nil
	}
	return resp, nil
}

// resultOfFailedWait returns what the caller gets when the wait for an attempt has ended with
// err. If time ran out between attempts, the last attempt's result says more than err does.
func (rt *roundTrip) resultOfFailedWait(err error) (*http.Response, error) {
	_, limited := errors.AsType[*policy.LimitedError](err)
	timedOut := errors.Is(err, context.DeadlineExceeded) && !limited
	expired := rt.req.Context().Err() == nil && signatureExpired(err, rt.state.sendBy)
	stillRejected := limited && rt.outcome.rejected // the rejection is the cause, and not another credential's quota
	outOfTime := timedOut || expired || stillRejected || errors.Is(err, errGivenUp)
	switch {
	case outOfTime && rt.lastResponse != nil:
		setAge(rt.lastResponse, time.Since(rt.outcome.received))
		return rt.lastResponse, nil
	case outOfTime && rt.outcome.err != nil:
		return nil, timeoutError{fmt.Errorf("%w; the last attempt failed with: %w", err, rt.outcome.err)}
	case expired:
		return nil, expiredError{fmt.Errorf("%w: %w", ErrSignatureExpired, err)}
	case rt.state.poolState != nil && errors.Is(err, context.DeadlineExceeded):
		return nil, rt.state.poolState.pool.faults.addTo(err)
	}
	return nil, err
}

// signatureExpired reports whether err, which ended a wait in the queue, means that the
// request's turn would not have come before sendBy.
func signatureExpired(err error, sendBy time.Time) bool {
	if sendBy.IsZero() || !errors.Is(err, context.DeadlineExceeded) {
		return false
	}
	turn := time.Now()
	if limited, ok := errors.AsType[*policy.LimitedError](err); ok && limited.Until.After(turn) {
		turn = limited.Until
	}
	return !turn.Before(sendBy)
}

// setAge marks a response that has been kept for some time. AWS's SDK sets its clock by the
// Date of any response that has no Age, and would then sign its next request in the past.
func setAge(resp *http.Response, age time.Duration) {
	if age >= time.Second && resp.Header != nil {
		resp.Header.Set("Age", strconv.Itoa(int(age.Seconds())))
	}
}

func (rt *roundTrip) stopTimeout() {
	if rt.cancelTimeout != nil {
		rt.cancelTimeout()
		rt.cancelTimeout = nil
	}
}

// cleanUp frees what the round trip still owns. It is deferred, so it also runs after a panic
// in the base transport or in one of the user's functions.
func (rt *roundTrip) cleanUp() {
	rt.body.close()
	if rt.resp != nil {
		_ = rt.resp.Body.Close()
	}
	rt.stopTimeout()
	if rt.reservation != nil {
		rt.reservation.Finish(rt.outcome.asError())
	}
}
