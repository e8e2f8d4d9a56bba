package proxy

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/upstreams"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// flushInterval is how long a part of a response of known length may wait in the proxy for more. Events and other
// responses of unknown length do not wait at all.
const flushInterval = 10 * time.Millisecond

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

	err error // why there is no response
}

// run waits for the request's turn, sends it, and copies the response to w. If there is none, it writes nothing and
// returns the reason.
func (f *forwarding) run(w http.ResponseWriter, errorLog *log.Logger) error {
	w.Header()["Content-Type"] = nil // or net/http would guess one for a response that has none
	reverseProxy := httputil.ReverseProxy{
		Rewrite:        f.rewrite,
		Transport:      f.upstream.Transport,
		ModifyResponse: f.amendResponse,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { f.err = err },
		FlushInterval:  flushInterval,
		BufferPool:     copyBuffers{},
		ErrorLog:       errorLog,
	}
	reverseProxy.ServeHTTP(w, f.in)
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
	out.RawPath = upstream.URL.EscapedPath() + strings.TrimPrefix(in.EscapedPath(), upstream.Path)
	if out.Path == "" {
		out.Path = "/"
	}
	if out.RawQuery != "" && in.RawQuery != "" {
		out.RawQuery += "&"
	}
	out.RawQuery += in.RawQuery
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
	turnLinks(resp.Header, f.upstream.Upstream, f.in)
	if f.in.Header.Get("Sec-Fetch-Site") != "" {
		// A browser is asking. A page from the upstream would have the proxy's origin, so its scripts would pass the guard.
		resp.Header.Add("Content-Security-Policy", "sandbox")
	}
	return nil
}

// copyBuffers spares each response a buffer of its own to be copied through.
type copyBuffers struct{}

type copyBuffer [leastProgress]byte

var spareCopyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

func (copyBuffers) Get() []byte       { return spareCopyBuffers.Get().(*copyBuffer)[:] }
func (copyBuffers) Put(buffer []byte) { spareCopyBuffers.Put((*copyBuffer)(buffer)) }
