package proxy

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/cmd/sluice/internal/credential"
)

// This file decides who may use the proxy. Whoever can, can use its credentials. On loopback that should be the programs
// on this machine, but not the web pages that a browser there has open.

// guard returns the answer for a request that must go no further, or nil. It does not check the token.
func guard(c *config.Config, r *http.Request) *answer {
	switch {
	case !strings.HasPrefix(r.RequestURI, "/"):
		return badRequest.saying("this is not a forward proxy: give its address as the client's base URL, and not as its HTTP proxy")
	case strings.EqualFold(r.Method, http.MethodTrace):
		return badMethod.saying("TRACE is refused, since its response would show the proxy's credentials")
	case !isKnownHost(c, r.Host):
		return unknownHost.saying("the proxy is not known by this name; if it should be, add the name with --host or under hosts")
	case isCrossOrigin(r):
		return crossOrigin.saying("requests from other sites' web pages are refused")
	case hasDotDot(r.URL.Path):
		return badRequest.saying(`a path must have no ".." segment`)
	}
	return nil
}

// isKnownHost reports whether the proxy answers to the name in a Host header. A web page can have its own name resolve to
// the proxy's address, and a browser then takes the proxy for that page's server. Only the name gives this away.
func isKnownHost(c *config.Config, host string) bool {
	name := config.HostName(host)
	if address, err := netip.ParseAddr(name); err == nil {
		return address.IsLoopback() || c.Token != "" || slices.Contains(c.Hosts, name)
	}
	return name == "localhost" || name != "" && name == config.HostName(c.Listen) || slices.Contains(c.Hosts, name)
}

// isCrossOrigin reports whether a browser sent the request for another site's page. [http.CrossOriginProtection] would let
// a GET through, but here a GET spends quota too.
func isCrossOrigin(r *http.Request) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	if site != "" && site != "same-origin" && site != "none" { // "none" is an address that the user typed
		return true
	}
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	u, err := url.Parse(origin)
	return err != nil || !strings.EqualFold(u.Host, r.Host)
}

// decodeAgain undoes the escapes that could hide a ".." segment. Unlike [url.PathUnescape], it is not stopped by a stray "%".
var decodeAgain = strings.NewReplacer("%2e", ".", "%2E", ".", "%2f", "/", "%2F", "/", "%5c", `\`, "%5C", `\`, "%3b", ";", "%3B", ";")

// hasDotDot reports whether an upstream might read a decoded path as leading above the one in its URL. Some servers take a
// backslash for a slash, drop what follows a semicolon, or decode twice.
func hasDotDot(path string) bool {
	path = decodeAgain.Replace(path)
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == ".." {
			return true
		}
	}
	return false
}

// takeToken reports whether a request has the token, or needs none. It may be in Sluice-Token, or in any header in which an
// SDK puts its API key. takeToken removes the headers that have it, so that it does not reach an upstream.
func takeToken(token string, header http.Header) (allowed bool) {
	if token == "" {
		return true
	}
	for name, values := range header {
		hasToken := credential.SuggestedBy(name) && slices.ContainsFunc(values, func(value string) bool {
			return sameSecret(value, token) || sameSecret(afterScheme(value), token)
		})
		if hasToken {
			delete(header, name)
			allowed = true
		}
	}
	return allowed
}

// afterScheme returns the secret in a value such as "Bearer SECRET". For the scheme Basic, that is the password.
func afterScheme(value string) string {
	scheme, rest, _ := strings.Cut(value, " ")
	rest = strings.TrimSpace(rest)
	if !strings.EqualFold(scheme, "Basic") {
		return rest
	}
	userAndPassword, _ := base64.StdEncoding.DecodeString(rest) // what is invalid will not match
	_, password, _ := strings.Cut(string(userAndPassword), ":")
	return password
}

// sameSecret compares hashes, so that the time it takes shows nothing of the secret, not even its length.
func sameSecret(a, b string) bool {
	hashA, hashB := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(hashA[:], hashB[:]) == 1
}
