// Package urls has the rules for URLs that both subcommands follow.
package urls

import (
	"net/url"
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

// MayBeCredential reports whether text is long enough to be a key or a token. Shorter ones could be guessed,
// so vendors do not issue them.
func MayBeCredential(text string) bool {
	const shortestKey = 16
	return len(text) >= shortestKey
}
