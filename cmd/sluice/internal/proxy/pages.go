package proxy

import (
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/metrics"
)

// pages is what the proxy serves under [config.OwnPath].
type pages struct {
	proxy      *proxy
	metrics    http.Handler
	ownAnswers *prometheus.CounterVec
}

func newPages(p *proxy) *pages {
	ownAnswers := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "sluice_proxy_errors_total",
		Help: "Requests that the proxy answered itself, by the value of the header Sluice-Error.",
	}, []string{"error"})
	buffered := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "sluice_proxy_buffered_bytes",
		Help: "Memory in which requests' bodies are kept to be sent again.",
	}, func() float64 { return float64(p.buffers.used.Load()) })

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(p.scheduler), ownAnswers, buffered,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &pages{proxy: p, metrics: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ownAnswers: ownAnswers}
}

func (p *pages) countOwnAnswer(k kind) { p.ownAnswers.WithLabelValues(k.name).Inc() }

// serve writes a page, or returns an own answer. page is the path after [config.OwnPath].
func (p *pages) serve(w http.ResponseWriter, r *http.Request, page string, hasToken bool) *answer {
	switch {
	case page == "/health": // it shows nothing, so probes need no token
		_, _ = io.WriteString(w, "ok\n") // it fails only if the client has gone
	case !hasToken:
		// A browser now asks its user for a password. Upstreams' paths never make it ask, or it would go on to send the
		// token there for any site's page.
		w.Header().Set("WWW-Authenticate", `Basic realm="sluice"`)
		return missingToken()
	case page == "":
		http.Redirect(w, r, config.OwnPath+"/?"+r.URL.RawQuery, http.StatusTemporaryRedirect)
	case page == "/":
		p.proxy.current().statusPage.ServeHTTP(w, r)
	case page == "/metrics":
		p.metrics.ServeHTTP(w, r)
	default:
		return noUpstream.saying("the proxy's own pages are %[1]s/, %[1]s/health and %[1]s/metrics", config.OwnPath)
	}
	return nil
}
