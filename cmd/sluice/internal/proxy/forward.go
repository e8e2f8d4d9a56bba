package proxy

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/upstreams"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// clientRequest is a request that the proxy has accepted.
type clientRequest struct {
	in      *http.Request
	arrived time.Time
	options requestOptions
	body    *body // nil if it has none
}

// forwarding is a request on its way to an upstream, in one generation.
type forwarding struct {
	*clientRequest
	config   *config.Config
	upstream *upstreams.Upstream
	client   http.ResponseWriter

	err error // why there is no response
}

// run waits for the request's turn, sends it, and copies the response to the client. If there is none, it writes nothing and
// returns the reason.
func (f *forwarding) run(errorLog *log.Logger) error {
	f.client.Header()["Content-Type"] = nil // or net/http would guess one for a response that has none
	reverseProxy := httputil.ReverseProxy{
		Rewrite:        f.rewrite,
		Transport:      f.upstream.Transport,
		ModifyResponse: f.amendResponse,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { f.err = err },
		BufferPool:     chunkPool{},
		ErrorLog:       errorLog,
	}
	reverseProxy.ServeHTTP(f.client, f.in)
	return f.err
}

// rewrite makes the request to the upstream. Its scheme and host come from the configuration alone.
func (f *forwarding) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL = upstreamURL(f.upstream.Upstream, r.In.URL)
	r.Out.Host = f.upstream.Header.Get("Host")
	for name, values := range f.upstream.Header {
		r.Out.Header[name] = slices.Clip(values)
	}
	if f.body != nil {
		f.body.attachTo(r.Out)
	}
	r.Out = r.Out.WithContext(httpsched.ContextWith(r.Out.Context(), f.jobOptions(r.Out)...))
}

// upstreamURL returns where a request to the proxy goes. The path and the query keep the client's own escapes.
func upstreamURL(upstream *config.Upstream, in *url.URL) *url.URL {
	out := *upstream.URL
	out.Path += strings.TrimPrefix(in.Path, upstream.Path)
	out.RawPath = upstream.URL.EscapedPath() + strings.TrimPrefix(urls.EscapedPath(in), upstream.Path)
	if out.Path == "" {
		out.Path = "/"
	}
	out.RawQuery = urls.JoinQueries(out.RawQuery, in.RawQuery)
	return &out
}

func (f *forwarding) jobOptions(out *http.Request) []scheduler.JobOption {
	waitLeft := f.config.MaxWait - time.Since(f.arrived) // it may have waited in an earlier generation
	options := []scheduler.JobOption{
		scheduler.QueueTimeout(max(waitLeft, time.Nanosecond)), // 0 would mean no timeout
		scheduler.Priority(f.options.priority),
		scheduler.Tenant(f.options.tenant),
	}
	if weight, listed := f.config.Weights[f.options.tenant]; listed {
		options = append(options, scheduler.Weight(weight))
	}
	for _, cost := range append(f.upstream.DefaultCosts(out), f.options.costs...) { // of two in one unit, the later holds
		options = append(options, scheduler.CostIn(cost.Unit, cost.N))
	}
	return options
}

func (f *forwarding) amendResponse(resp *http.Response) error {
	resp.Header.Del(errorHeader) // only an own answer has it
	rewriteLinks(resp.Header, f.upstream.Upstream, f.in)
	rewriteCookies(resp.Header, f.upstream.Upstream, f.in)
	if f.in.Header.Get("Sec-Fetch-Site") != "" {
		// A browser is asking. A page from the upstream would have the proxy's origin, so its scripts would pass the guard.
		resp.Header.Add("Content-Security-Policy", "sandbox")
	}
	if resp.ContentLength > 0 { // a ReverseProxy flushes the others by itself
		resp.Body = &flushingBody{ReadCloser: resp.Body, client: f.client}
	}
	return nil
}

// flushingBody is a response's body that sends the client each part before it waits for the next. Most bodies come in one
// part, and then go out with their headers in one write. A ReverseProxy's FlushInterval would cost each a timer.
type flushingBody struct {
	io.ReadCloser
	client http.ResponseWriter
	begun  bool
}

func (b *flushingBody) Read(p []byte) (int, error) {
	if b.begun {
		_ = http.NewResponseController(b.client).Flush() // if the client has gone, the next write says so
	}
	b.begun = true
	return b.ReadCloser.Read(p)
}
