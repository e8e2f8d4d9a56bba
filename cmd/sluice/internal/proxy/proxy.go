package proxy

import (
	"context"
	"errors"
	"io"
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
	"github.com/sluice/sluice/scheduler/statuspage"
)

// proxy is the handler of all requests.
type proxy struct {
	log     *log.Logger
	pages   *pages
	buffers budget

	// requests has an *atomic.Int64 for the name of each upstream: how many of its requests are waiting or under way.
	requests sync.Map

	// mu is held for the whole of a reload, so a request that the old generation has let go waits here for the new one.
	mu         sync.RWMutex
	generation *generation
}

// generation is one configuration, and what goes with it. It never changes.
type generation struct {
	config     *config.Config
	upstreams  *upstreams.Set
	statusPage http.Handler
}

// newProxy returns a proxy that sends through base. client is nil unless the configuration names a Redis.
func newProxy(c *config.Config, base http.RoundTripper, client redis.UniversalClient, logger *log.Logger) *proxy {
	set := upstreams.New(c, base, client)
	p := &proxy{log: logger, generation: &generation{c, set, statuspage.Handler(set.Scheduler)}}
	p.pages = newPages(p)
	return p
}

func (p *proxy) current() *generation {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.generation
}

func (p *proxy) scheduler() *scheduler.Scheduler { return p.current().upstreams.Scheduler }

// reload puts a configuration into effect, even if it returns an error.
func (p *proxy) reload(ctx context.Context, c *config.Config) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.generation
	set, err := old.upstreams.Next(ctx, c)
	p.generation = &generation{c, set, old.statusPage}
	if set.Scheduler != old.upstreams.Scheduler {
		p.generation.statusPage = statuspage.Handler(set.Scheduler)
	}
	return err
}

// Save implements [statefile.State].
func (p *proxy) Save(w io.Writer) error { return p.scheduler().Save(w) }

// Restore implements [statefile.State].
func (p *proxy) Restore(r io.Reader) error { return p.scheduler().Restore(r) }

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
	defer requests.Add(-1)
	if requests.Add(1) > g.config.MaxRequests {
		return queueFull.saying("%s has %d requests waiting or under way, which is the most allowed", upstream.Name, g.config.MaxRequests).retryIn(0)
	}
	request := &clientRequest{in: r, options: options, arrived: time.Now()}
	if r.ContentLength == 0 {
		return p.forward(w, request)
	}

	request.body, err = p.buffers.readBody(newTimedBody(w, r, g.config.ClientTimeout), r.ContentLength, g.config.MaxBody, g.config.MaxBuffered)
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
		switch {
		case err == nil:
			return nil
		case request.body.wasSlow():
			err = errSlowClient // net/http has ended the context too, which may be all that the transport saw
		case request.in.Context().Err() != nil:
			panic(http.ErrAbortHandler) // this closes the connection, where returning would send an empty 200
		case errors.Is(err, scheduler.ErrClosed) && p.current() != g && request.body.canBeSent():
			continue
		}
		own := answerTo(err, g.config.MaxWait)
		if own.kind == noResponse {
			p.log.Printf("%s: %s", upstream.Name, own.message) // not the path, which may hold a credential
		}
		return own
	}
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
