package httpsched

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/policy"
)

// patterns is the routes that the user gave policies.
type patterns struct {
	mux    *http.ServeMux // nil if there are none
	byText map[string]*pattern
}

type pattern struct {
	text   string
	policy policy.Policy
}

func (ps *patterns) add(text string, p policy.Policy) {
	if ps.mux == nil {
		ps.mux, ps.byText = http.NewServeMux(), map[string]*pattern{}
	}
	// A method is in upper case and a host in lower, however they were typed.
	if path := strings.IndexByte(text, '/'); path >= 0 {
		head := strings.TrimLeft(text[:path], " \t")
		host := strings.LastIndexAny(head, " \t") + 1
		must(!strings.Contains(head, ":"), "WithRoute %q: a pattern has no scheme or port", text)
		text = strings.ToUpper(head[:host]) + strings.ToLower(head[host:]) + strings.TrimSpace(text[path:])
	}
	ps.mux.Handle(text, http.NotFoundHandler()) // panics on a bad or conflicting pattern
	ps.byText[text] = &pattern{text, p}
}

// match returns the pattern that a request matches, or nil.
func (ps *patterns) match(req *http.Request) *pattern {
	if ps.mux == nil {
		return nil
	}
	_, text := ps.mux.Handler(&http.Request{
		Method: methodOf(req),
		Host:   hostOf(req.URL),
		URL:    &url.URL{Path: req.URL.Path, RawPath: req.URL.RawPath},
	})
	return ps.byText[text]
}
