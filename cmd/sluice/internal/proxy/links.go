package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
)

// linkTarget matches a URL in a Link header.
var linkTarget = regexp.MustCompile(`<[^>]*>`)

// turnLinks makes the headers of a response that lead to its upstream lead to the proxy. A client that followed a redirect
// or a link to the next page would otherwise go past the proxy, with no limit and no credential.
func turnLinks(header http.Header, upstream *config.Upstream, from *http.Request) {
	for i, location := range header["Location"] {
		header["Location"][i] = throughProxy(location, upstream, from)
	}
	for i, links := range header["Link"] {
		header["Link"][i] = linkTarget.ReplaceAllStringFunc(links, func(target string) string {
			return "<" + throughProxy(strings.Trim(target, "<>"), upstream, from) + ">"
		})
	}
}

// throughProxy returns the link by which the client of a request reaches what the upstream linked to. A link to another
// server, or one that is relative to the request's path, is right as it is.
func throughProxy(link string, upstream *config.Upstream, from *http.Request) string {
	u, err := url.Parse(link)
	if err != nil || u.Host == "" && !strings.HasPrefix(u.Path, "/") {
		return link
	}
	target := upstream.URL.ResolveReference(u)
	rest, underBase := config.CutPath(target.EscapedPath(), upstream.URL.EscapedPath())
	if originOf(target) != originOf(upstream.URL) {
		return link
	}
	if !underBase {
		return target.String() // the proxy cannot reach it, and a bare path might lead to another upstream
	}

	path := upstream.Path + rest
	if u.Host != "" || !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") {
		path = proxyOrigin(from) + path
	}
	return path + (&url.URL{RawQuery: u.RawQuery, Fragment: u.Fragment}).String()
}

// originOf returns a URL's scheme and host, without a port that the scheme implies.
func originOf(u *url.URL) string {
	impliedPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), impliedPort)
}

// proxyOrigin returns the scheme and host by which a client called the proxy, perhaps through a server that does TLS for it.
func proxyOrigin(r *http.Request) string {
	if strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "https") {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}
