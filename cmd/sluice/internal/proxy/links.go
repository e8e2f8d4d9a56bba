package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
)

// linkTarget matches a URL in a Link header.
var linkTarget = regexp.MustCompile(`<[^>]*>`)

// isLocation reports whether a header holds one URL, as Location, Content-Location and Azure's Operation-Location do.
func isLocation(name string) bool { return name == "Location" || strings.HasSuffix(name, "-Location") }

// rewriteLinks makes the headers of a response that lead to its upstream lead to the proxy. A client that followed a redirect
// or a link to the next page would otherwise go past the proxy, with no limit and no credential.
func rewriteLinks(header http.Header, upstream *config.Upstream, from *http.Request) {
	for name, locations := range header {
		if !isLocation(name) {
			continue
		}
		for i, location := range locations {
			locations[i] = throughProxy(location, upstream, from)
		}
	}
	for i, links := range header["Link"] {
		header["Link"][i] = linkTarget.ReplaceAllStringFunc(links, func(target string) string {
			return "<" + throughProxy(strings.Trim(target, "<>"), upstream, from) + ">"
		})
	}
}

// throughProxy returns the link by which the client of a request reaches what the upstream linked to.
func throughProxy(link string, upstream *config.Upstream, from *http.Request) string {
	u, err := url.Parse(link)
	if err != nil {
		return link
	}
	if urls.OriginOf(upstream.URL.ResolveReference(u)) != urls.OriginOf(upstream.URL) {
		return link // it leads to another server
	}
	// The proxy adds the query of the upstream's URL to every request, and it may hold a credential.
	query := withoutParameters(u.RawQuery, upstream.URL.Query())
	if u.Host == "" && !strings.HasPrefix(u.Path, "/") { // it is relative to the request's path, so it holds for the client's too
		return strings.Replace(link, "?"+u.RawQuery, "?"+query, 1)
	}
	u.RawQuery = query

	target := upstream.URL.ResolveReference(u)
	rest, underBase := config.CutPath(target.EscapedPath(), upstream.URL.EscapedPath())
	if !underBase {
		return target.String() // the proxy cannot reach it, and a bare path might lead to another upstream
	}
	path := upstream.Path + rest
	standsAlone := path != "" && !strings.HasPrefix(path, "//") // a client would take what follows "//" for a host
	if u.Host != "" || !standsAlone {
		path = proxyOrigin(from) + path
	}
	return path + (&url.URL{RawQuery: u.RawQuery, Fragment: u.Fragment}).String()
}

// withoutParameters removes from a raw query each parameter that has one of the unwanted names and values, however it is escaped.
func withoutParameters(query string, unwanted url.Values) string {
	kept := slices.DeleteFunc(strings.Split(query, "&"), func(parameter string) bool {
		escapedName, escapedValue, _ := strings.Cut(parameter, "=")
		name, nameErr := url.QueryUnescape(escapedName)
		value, valueErr := url.QueryUnescape(escapedValue)
		return nameErr == nil && valueErr == nil && slices.Contains(unwanted[name], value)
	})
	return strings.Join(kept, "&")
}

// isOverTLS reports whether a client has called through a server that does TLS for the proxy.
func isOverTLS(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("X-Forwarded-Proto"), "https")
}

// proxyOrigin returns the scheme and host by which a client called the proxy.
func proxyOrigin(r *http.Request) string {
	if isOverTLS(r) {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}
