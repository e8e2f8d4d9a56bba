package proxy

import (
	"context"
	"errors"
	"log"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/upstreams"
	"github.com/sluice/sluice/scheduler"
)

// proxy is the handler of all requests.
type proxy struct {
	log     *log.Logger
	pages   *pages
	buffers budget

	// requests has an *atomic.Int64 for the name of each upstream: how many of its requests are waiting or under way.
	requests sync.Map

	generation atomic.Pointer[generation]
}

// newProxy returns a proxy that sends through base. client is nil unless the configuration names a Redis.
func newProxy(c *config.Config, base http.RoundTripper, client redis.UniversalClient, logger *log.Logger) *proxy {
	p := &proxy{log: logger}
	p.generation.Store(newGeneration(c, upstreams.New(c, base, client)))
	p.pages = newPages(p)
	return p
}

// ServeHTTP implements [http.Handler].
func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	own := p.serve(w, r)
	if own == nil {
		return
	}
	p.pages.countOwnAnswer(own.kind)
	own.write(w)
}

// serve writes a page or an upstream's response. Otherwise it returns an own answer.
func (p *proxy) serve(w http.ResponseWriter, r *http.Request) *answer {
	g := p.current()
	if refusal := guard(g.config, r); refusal != nil {
		return refusal
	}
	hasToken := takeToken(g.config.Token, r.Header)
	if page, isOwn := config.CutPath(r.URL.Path, config.OwnPath); isOwn {
		return p.pages.serve(w, r, page, hasToken)
	}
	if !hasToken {
		w.Header().Set("WWW-Authenticate", "Bearer")
		return missingToken()
	}

	options, err := takeOptions(r.Header)
	if err != nil {
		return badRequest.saying("%v", err)
	}
	upstream := g.upstreams.At(r.URL.Path)
	if upstream == nil {
		return g.noSuchUpstream()
	}
	requests := p.requestsAt(upstream.Name)
	active := requests.Add(1)
	defer requests.Add(-1)
	if active > g.config.MaxRequests {
		return queueFull.saying("%s has %d requests waiting or under way, which is the most allowed", upstream.Name, g.config.MaxRequests).retrySoon()
	}
	request := &clientRequest{in: r, options: options, arrived: time.Now()}
	if r.ContentLength == 0 {
		return p.forward(w, request)
	}

	request.body, err = readBody(newTimedBody(w, r, g.config.ClientTimeout), r.ContentLength, &p.buffers, g.config)
	defer request.body.release()
	if err != nil {
		return answerTo(err, g.config.MaxWait)
	}
	return p.forward(w, request)
}

// forward gives a request to its upstream, and again in each generation that begins while the request waits.
func (p *proxy) forward(w http.ResponseWriter, request *clientRequest) *answer {
	for {
		g := p.current()
		upstream := g.upstreams.At(request.in.URL.Path)
		if upstream == nil {
			return g.noSuchUpstream()
		}
		f := forwarding{clientRequest: request, config: g.config, upstream: upstream, client: w}
		err := f.run(p.log)
		if err == nil {
			return nil
		}
		queueAgain := errors.Is(err, scheduler.ErrClosed) && request.body.canBeSent() && g.awaitSuccessor()
		if !queueAgain {
			return p.answerFailure(&f, err)
		}
	}
}

// answerFailure returns the own answer for a request that got err in place of a response. If its client has gone, it aborts the handler.
func (p *proxy) answerFailure(f *forwarding, err error) *answer {
	if f.body.wasSlow() {
		return answerTo(errSlowClient, f.config.MaxWait) // net/http has ended the context too, which may be all that err says
	}
	if cause := context.Cause(f.in.Context()); cause != nil && !errors.Is(cause, errCutOff) {
		panic(http.ErrAbortHandler) // this closes the connection, where returning would send an empty 200
	}
	own := answerTo(err, f.config.MaxWait)
	if own.kind == noResponse {
		p.log.Printf("%s: %s", f.upstream.Name, own.message) // not the path, which may hold a credential
	}
	return own
}

func (p *proxy) requestsAt(upstream string) *atomic.Int64 {
	count, known := p.requests.Load(upstream)
	if !known {
		count, _ = p.requests.LoadOrStore(upstream, new(atomic.Int64))
	}
	return count.(*atomic.Int64)
}

// activeRequests returns how many requests are waiting or under way, WebSockets included.
func (p *proxy) activeRequests() (total int64) {
	for _, count := range p.requests.Range {
		total += count.(*atomic.Int64).Load()
	}
	return total
}

func (g *generation) noSuchUpstream() *answer {
	return noUpstream.saying("no upstream has this path; they are under %s, and the status page is %s/",
		strings.Join(g.upstreams.Paths(), ", "), config.OwnPath)
}

func missingToken() *answer {
	return noToken.saying("the proxy's token is missing or wrong; give it as the API key, or in the header Sluice-Token")
}
