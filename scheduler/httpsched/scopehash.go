package httpsched

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"
)

// This file works out, from a request's method and URL, which scopes it belongs to.

// scopeHashes identifies a request's scopes. The directory keeps hashes and no text, so it
// holds nothing of a URL.
type scopeHashes struct {
	host  uint64
	group uint64 // of the path's first word, and whether the method reads or writes
	route uint64 // of the method and the path, with the ids taken out
	url   uint64 // of the path and the query as they are

	resource resource
}

// resource is the id of a Discord channel, guild or webhook, followed by the webhook's token.
// See bucket.perResource.
type resource [2]string

// scopeHashesOf returns the hashes of a request. A segment of the path that has a digit is
// taken for an id. The first word is the first segment that is neither an id nor a common
// prefix: in /api/v2/users/42 it is "users".
func scopeHashesOf(h hasher, req *http.Request, host string) scopeHashes {
	method := methodOf(req)
	s := scopeHashes{host: h.of(host), route: h.of(method), url: h.extend(h.of(req.URL.Path), req.URL.RawQuery)}
	var firstWord string
	var afterFirstWord int // how many segments have followed it
	for segment := range strings.FieldsFuncSeq(req.URL.Path, func(c rune) bool { return c == '/' }) {
		isID := strings.ContainsAny(segment, "0123456789")
		switch {
		case firstWord != "":
			if afterFirstWord < resourceSegments(firstWord) {
				s.resource[afterFirstWord] = segment
			}
			afterFirstWord++
		case !isID && segment != "api" && segment != "rest":
			firstWord = segment
		}
		if isID {
			segment = "*"
		}
		s.route = h.extend(s.route, segment)
	}
	s.group = h.of(firstWord)
	if method != http.MethodGet && method != http.MethodHead {
		s.group = h.extend(s.group, "write")
	}
	return s
}

// resourceSegments returns how many of the segments after a path's first word name a resource.
func resourceSegments(firstWord string) int {
	switch firstWord {
	case "channels", "guilds":
		return 1
	case "webhooks":
		return 2
	}
	return 0
}

// methodOf returns a request's method. To net/http, an empty one means GET.
func methodOf(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }

// hostOf returns a URL's host in lower case, without a default port.
func hostOf(u *url.URL) string {
	port := ":80"
	if sameName(u.Scheme, "https") {
		port = ":443"
	}
	return strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(u.Host), port), ".")
}
