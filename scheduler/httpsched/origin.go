package httpsched

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// origin is the host, port and schemes to which a pool's credentials may be sent.
type origin struct {
	host      string // with no port or trailing dot
	port      string // "" for 443 over HTTPS and 80 over plain HTTP
	onlyHTTPS bool
}

const httpPort, httpsPort = "80", "443"

// parseOrigin reads a host as a user may type it.
func parseOrigin(text string) (o origin, ok bool) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.User != nil || !slices.Contains([]string{"", "http", "https"}, u.Scheme) {
		return o, false
	}
	o = origin{host: hostnameOf(u), port: u.Port(), onlyHTTPS: u.Scheme == "https"}
	switch {
	case u.Scheme == "http":
		o.port = cmp.Or(o.port, httpPort)
	case o.port == httpsPort: // "host:443" is another spelling of "https://host"
		o.port = ""
		o.onlyHTTPS = true
	}
	bareIPv6 := strings.Contains(o.host, ":") && !strings.HasPrefix(u.Host, "[")
	return o, o.host != "" && !bareIPv6 && !strings.ContainsAny(o.host, "*,;")
}

func hostnameOf(u *url.URL) string { return strings.TrimSuffix(u.Hostname(), ".") }

func (o origin) sameHostAndPort(other origin) bool {
	return sameName(o.host, other.host) && o.port == other.port
}

// String returns the origin's name in statistics.
func (o origin) String() string { return strings.TrimSuffix(strings.ToLower(o.host)+":"+o.port, ":") }

// covers reports whether a request may carry the origin's credentials.
func (o origin) covers(req *http.Request) bool {
	secure := sameName(req.URL.Scheme, "https")
	defaultPort := httpPort
	if secure {
		defaultPort = httpsPort
	}
	samePort := cmp.Or(o.port, defaultPort) == cmp.Or(req.URL.Port(), defaultPort)
	if !samePort || !sameName(o.host, hostnameOf(req.URL)) {
		return false
	}
	return secure || !o.onlyHTTPS && !redirectedFromHTTPS(req)
}

// redirectedFromHTTPS reports whether any of the redirects that led to a request came over HTTPS.
func redirectedFromHTTPS(req *http.Request) bool {
	for req.Response != nil && req.Response.Request != nil {
		req = req.Response.Request
		if sameName(req.URL.Scheme, "https") {
			return true
		}
	}
	return false
}
