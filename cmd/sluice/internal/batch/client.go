package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// bounds is how long an attempt may take, and how large its response may be.
type bounds struct {
	timeout time.Duration
	maxBody int64
}

// A read that meets a bound can simply be made again. Any other request may have been paid for by then, so its
// defaults leave room for a model that thinks for many minutes, or answers with embeddings or images.
var (
	defaultForReads  = bounds{timeout: time.Minute, maxBody: 1 << 20}
	defaultForOthers = bounds{timeout: 30 * time.Minute, maxBody: 64 << 20}
)

func (s *settings) boundsFor(method string) bounds {
	b := defaultForOthers
	if method == http.MethodGet || method == http.MethodHead {
		b = defaultForReads
	}
	if s.Timeout != nil {
		b.timeout = *s.Timeout
	}
	if s.maxBody != nil {
		b.maxBody = *s.maxBody
	}
	return b
}

// client sends requests within their quotas.
type client struct {
	quotaQueue *scheduler.Scheduler // where requests wait for their quota
	transport  *httpsched.Transport
	http       *http.Client
}

func newClient(s *settings) *client {
	const longestWait = 365 * 24 * time.Hour // a batch can wait for next month's quota

	network := http.DefaultTransport.(*http.Transport).Clone()
	network.MaxIdleConns = s.mostUnderWay()
	network.MaxIdleConnsPerHost = s.mostUnderWay()

	c := &client{quotaQueue: scheduler.New()}
	c.transport = httpsched.NewTransport(
		httpsched.WithScheduler(c.quotaQueue),
		httpsched.WithLimits(s.limits...),
		httpsched.WithPolicyPerKey(func(string) (policy.Policy, error) { return policy.NewGate(int64(s.Parallel), 0), nil }),
		httpsched.WithMaxWait(longestWait),
		httpsched.WithBase(watchedTransport{network}),
		httpsched.WithInspector(inspect),
	)
	c.http = &http.Client{Transport: c.transport, CheckRedirect: prepareRedirect}
	return c
}

// prepareRedirect decides whether a redirect is followed, when, and with which headers.
func prepareRedirect(next *http.Request, via []*http.Request) error {
	const maxRedirects = 10
	if len(via) >= maxRedirects {
		return errors.New("stopped after 10 redirects")
	}
	// The next hop goes ahead of the lines that have not begun. At the back of the queue, it would leave quota spent on
	// many lines and none of them finished.
	*next = *next.WithContext(httpsched.ContextWith(next.Context(), scheduler.Priority(len(via))))
	withholdFromOtherOrigins(next, via)
	return nil
}

// newResult returns the part of a result that says which line it belongs to.
func newResult(r *input.Request) *journal.Result {
	return &journal.Result{Line: r.Number, ID: r.ID, CustomID: r.CustomID, URL: input.Redacted(r.URL)}
}

// send makes a request. It returns the result, and the error that the result describes.
func (c *client) send(ctx context.Context, r *input.Request, header http.Header, b bounds) (*journal.Result, error) {
	result := newResult(r)
	var body []byte
	resp, err := c.do(httpsched.ContextWith(ctx, scheduler.RunTimeout(b.timeout)), r, header)
	if err == nil {
		defer resp.Body.Close()
		result.Status = resp.StatusCode
		body, err = readBody(resp.Body, b.maxBody)
	}
	if utf8.Valid(body) {
		result.Body = string(body)
	} else {
		result.Binary = body
	}

	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err // the wrapper quotes the URL, with any credential in it
	}
	if errors.Is(err, scheduler.ErrRunTimeout) {
		err = fmt.Errorf("it took longer than --timeout, %v", b.timeout)
	}
	if err != nil {
		result.Error = err.Error()
	}
	return result, err
}

func (c *client) do(ctx context.Context, r *input.Request, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.Method, r.URL.String(), strings.NewReader(r.Body))
	if err != nil {
		return nil, err
	}
	req.Header = header
	req.Host = header.Get("Host")
	return c.http.Do(req)
}

func readBody(body io.Reader, most int64) ([]byte, error) {
	if most == 0 {
		const worthReading = 64 << 10 // so that the connection can be used again
		_, _ = io.CopyN(io.Discard, body, worthReading)
		return nil, nil
	}
	data, err := io.ReadAll(io.LimitReader(body, min(most, math.MaxInt64-1)+1))
	if int64(len(data)) > most {
		return nil, fmt.Errorf("the body is larger than --max-body, %d bytes", most)
	}
	return data, err
}
