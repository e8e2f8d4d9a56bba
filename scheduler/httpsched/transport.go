package httpsched

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// Transport is an [http.RoundTripper] that keeps within rate limits. It is safe for
// concurrent use and has nothing to close. Make one and keep it: what it has learned
// is not shared with another, except through [WithFleet].
type Transport struct {
	config
	directory   *directory
	jwtSubjects jwtCache
	pools       []*credentialPool
}

// NewClient returns a client whose transport is [NewTransport].
func NewClient(opts ...Option) *http.Client {
	return &http.Client{Transport: NewTransport(opts...)}
}

// NewTransport returns a transport. It needs no options.
func NewTransport(opts ...Option) *Transport {
	t := &Transport{config: config{maxWait: defaultMaxWait}, jwtSubjects: newJWTCache()}
	for _, opt := range opts {
		opt(&t.config)
	}
	t.jobOptions = append(t.jobOptions, scheduler.MaxWait(t.maxWait))
	if t.base == nil {
		t.base = defaultBase()
	}
	t.directory = newDirectory(&t.config)
	for _, list := range t.credentialLists {
		t.pools = append(t.pools, newCredentialPool(t, list))
	}
	return t
}

// defaultBase returns a copy of the standard transport that keeps more idle connections.
// The standard one keeps two for each host, so the burst at the start of each window would
// have to dial nearly all of its connections again.
func defaultBase() http.RoundTripper {
	standard, ok := http.DefaultTransport.(*http.Transport)
	if !ok {
		return http.DefaultTransport
	}
	base := standard.Clone()
	base.MaxIdleConns = maxUnansweredPerAccount
	base.MaxIdleConnsPerHost = maxUnansweredPerAccount
	return base
}

// CloseIdleConnections closes the idle connections of the base transport, if it has that method.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

// Flush waits until Redis has been told all that the requests so far have spent and learned,
// under [WithFleet] or a shared policy. Call it before the process exits. It is
// [scheduler.Scheduler.Flush] for the transport's scheduler.
func (t *Transport) Flush(ctx context.Context) error { return t.directory.targets.root.Flush(ctx) }

// RoundTrip waits for the request's turn and sends it, again if need be.
//
// If its quota cannot return before the context's deadline, or within [WithMaxWait],
// it fails at once with an error that matches [context.DeadlineExceeded] and
// [*policy.LimitedError]. A request is not sent once its signature has expired: see
// [ErrSignatureExpired].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	rt := &roundTrip{transport: t, req: req, body: requestBodyOf(req)}
	defer rt.cleanUp()
	if req.URL == nil {
		return nil, errNoURL
	}
	if err := t.awaitRedirect(req); err != nil {
		return nil, err
	}

	asked := requestOptionsOf(req)
	jobOptions := t.jobOptions
	if asked.jobOptions != nil {
		jobOptions = slices.Concat(jobOptions, asked.jobOptions)
	}
	rt.describe(asked.target)
	if p := t.poolFor(req); p != nil {
		return rt.runInPool(p, jobOptions)
	}
	requester := t.requesterOf(req, rt.state.summary.Host)
	if t.fleet != nil && asked.target == nil {
		t.directory.readFleet(req.Context(), &rt.state, requester)
	}
	t.directory.enter(&rt.state, requester)
	defer t.directory.leave(&rt.state)
	return rt.run(jobOptions)
}

// poolFor returns the pool whose credentials a request is to carry, or nil.
func (t *Transport) poolFor(req *http.Request) *credentialPool {
	for _, p := range t.pools {
		if p.origin.covers(req) {
			return p
		}
	}
	return nil
}

// awaitRedirect holds a request that follows a redirect for as long as the redirect's
// Retry-After asks (RFC 9110, section 10.2.3). That is not a refusal, so it holds no other request.
func (t *Transport) awaitRedirect(req *http.Request) error {
	redirect := req.Response
	if redirect == nil {
		return nil
	}
	now := time.Now()
	wait := t.parser.Parse(redirect.StatusCode, redirect.Header, now).RetryAfter
	if wait == 0 {
		return nil
	}
	ctx, until := req.Context(), now.Add(wait)
	deadline, hasDeadline := ctx.Deadline()
	pastDeadline := hasDeadline && until.After(deadline)
	if pastDeadline || wait > t.maxWait {
		return tooLateError(&policy.LimitedError{Policy: "redirect", Wait: wait, Until: until})
	}
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
