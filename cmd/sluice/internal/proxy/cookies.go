package proxy

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
)

// rewriteCookies scopes each cookie that an upstream sets to that upstream's place at the proxy. A client would otherwise
// drop the cookie, or send it to the other upstreams too.
func rewriteCookies(header http.Header, upstream *config.Upstream, from *http.Request) {
	for i, cookie := range header["Set-Cookie"] {
		header["Set-Cookie"][i] = cookieThroughProxy(cookie, upstream, from)
	}
}

// cookieThroughProxy works on the text, since [http.Cookie] would drop values and attributes that it does not understand.
func cookieThroughProxy(cookie string, upstream *config.Upstream, from *http.Request) string {
	parts := strings.Split(cookie, ";")
	kept := []string{parts[0]} // the name and the value
	for _, attribute := range parts[1:] {
		name, value, _ := strings.Cut(attribute, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "domain": // it names the upstream, and without it the cookie is for the proxy's host
		case "secure":
			if isOverTLS(from) {
				kept = append(kept, attribute)
			}
		case "path":
			kept = append(kept, " Path="+cookiePath(strings.TrimSpace(value), upstream))
		default:
			kept = append(kept, attribute)
		}
	}
	return strings.Join(kept, ";")
}

// cookiePath returns the proxy's path for a cookie's path at an upstream. One that is not below the upstream's URL is taken
// to cover all of it.
func cookiePath(path string, upstream *config.Upstream) string {
	rest, underBase := config.CutPath(path, upstream.URL.EscapedPath())
	if !underBase || rest == "/" {
		rest = ""
	}
	return cmp.Or(upstream.Path+rest, "/")
}
