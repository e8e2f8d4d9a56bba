// Package urls has the rules for URLs that both subcommands follow.
package urls

import (
	"net/url"
	"regexp"
	"strings"
)

// Origin is a scheme, a host and a port in one spelling, such as "https://api.example.com".
type Origin string

// OriginOf returns a URL's origin, without a port that its scheme implies.
func OriginOf(u *url.URL) Origin {
	impliedPort := ":80"
	if u.Scheme == "https" {
		impliedPort = ":443"
	}
	return Origin(u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), impliedPort))
}

// JoinQueries returns a raw query that has the parameters of both, with their own escapes.
func JoinQueries(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "&" + second
}

// needsEscape matches a character that may not stand as it is in a path.
var needsEscape = regexp.MustCompile(`[^-A-Za-z0-9._~!$&'()*+,;=:@/\[\]%]`)

// EscapedPath returns a parsed URL's path with the escapes that it was written with, and any that it lacks. If it lacks
// one, as "/a%2Fb|c" does, [url.URL.EscapedPath] drops the others, and so names another resource.
func EscapedPath(u *url.URL) string {
	if u.RawPath == "" {
		return u.EscapedPath()
	}
	return needsEscape.ReplaceAllStringFunc(u.RawPath, url.PathEscape)
}
