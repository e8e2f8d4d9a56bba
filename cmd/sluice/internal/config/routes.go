package config

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/sourcegraph/conc/panics"

	"github.com/sluice/sluice/cmd/sluice/internal/credential"
)

func (u *Upstream) readRoutes(routes []entry) {
	earlier := http.NewServeMux()
	for _, e := range routes {
		var route Route
		e.read(route.fields())
		pattern, err := wholePattern(e.key, u.URL.EscapedPath())
		if !e.check(err) {
			continue
		}
		if !accepts(earlier, pattern) {
			e.fail("overlaps an earlier route, and neither is more specific than the other")
		}
		route.Pattern = pattern
		u.Routes = append(u.Routes, route)
	}
}

// accepts adds a pattern to a mux, and reports whether it could. A mux has no way to say no but a panic.
func accepts(mux *http.ServeMux, pattern string) bool {
	return panics.Try(func() { mux.Handle(pattern, http.NotFoundHandler()) }) == nil
}

var (
	methodAndPath = regexp.MustCompile(`^(?:([A-Za-z]+)\s+)?(/\S*)$`)

	// notLiteral matches the wildcards of other routers, and a query. A mux would take them for plain text, so the
	// route would never match and its limits would never apply.
	notLiteral = regexp.MustCompile(`[*?<]|/:`)
)

// wholePattern turns a route as the file gives it, after the upstream's URL, into a pattern for the whole path.
func wholePattern(text, basePath string) (string, error) {
	parts := methodAndPath.FindStringSubmatch(text)
	if parts == nil || notLiteral.MatchString(text) || !accepts(http.NewServeMux(), strings.ToUpper(parts[1])+" "+parts[2]) {
		return "", errors.New(`must be like "POST /items", "/users/{id}/posts", or "/search/" for all under it`)
	}
	method, path := strings.ToUpper(parts[1]), parts[2]
	if _, repeatsBase := CutPath(path, basePath); repeatsBase && basePath != "" {
		return "", errors.New("begins with the path that the url has already; give only what follows it")
	}
	return strings.TrimSpace(method + " " + withoutCredentials(basePath) + path), nil
}

// withoutCredentials puts a wildcard in place of each segment of an upstream's path that may be a credential, as in
// Telegram's /bot<token>. A route's pattern is its name in statistics, in the state file and in Redis.
func withoutCredentials(basePath string) string {
	segments := strings.Split(basePath, "/")
	for i, segment := range segments {
		if credential.CouldBe(segment) {
			segments[i] = fmt.Sprintf("{hidden%d}", i)
		}
	}
	return strings.Join(segments, "/")
}
