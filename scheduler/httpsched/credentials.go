package httpsched

import (
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// This file reads the arguments of WithCredentials, and keeps each credential to its host. No message here repeats an
// argument, since arguments that are given in the wrong order put a credential in any of them.

// WithCredentials spreads the requests to one host over several credentials, each with its own quotas. It is for
// credentials that you are entitled to use together, such as those of several installations or deployments.
//
// A request gets its credential as it starts: of those with room, the one with the most to spare. If none has room, it
// waits for the first. A refusal pauses only its credential, and a retry picks again. A 401 or a billing failure sets the
// credential aside, to be tried again later, and the request goes on with another. If every credential is rejected, the
// caller gets the server's answer.
//
// host is a name with an optional port, or a URL, whose path is ignored. With https:// or port 443, plain HTTP gets no
// credential. Nor do subdomains, other ports, or a redirect from HTTPS to plain HTTP.
//
// Each value is the whole of the header, as in "Bearer "+key, and replaces any that the request has. Spaces and line
// ends around a value are removed. Empty and repeated values are left out, and it panics if none remains. Giving the
// option again for a host adds to its credentials.
func WithCredentials(host, header string, values ...string) Option {
	s, ok := parseSite(host)
	must(ok, `WithCredentials: host must be like "api.example.com", "localhost:8080" or "https://api.example.com", with no user or wildcard`)
	header = http.CanonicalHeaderKey(strings.TrimSuffix(strings.TrimSpace(header), ":"))
	must(headerName.MatchString(header), `WithCredentials: header must be a name, such as "Authorization"`)

	var usable []string
	for i, value := range values {
		value = strings.TrimSpace(strings.TrimPrefix(value, byteOrderMark))
		must(!strings.ContainsFunc(value, unicode.IsControl), "WithCredentials: value %d has a line break or a control character in it", i+1)
		if value != "" && !oneOf(value, bareSchemes) {
			usable = append(usable, value)
		}
	}
	must(len(usable) > 0, "WithCredentials: there is no credential: all %d values are empty", len(values))
	return func(c *config) { c.addCredentials(s, header, usable) }
}

// byteOrderMark begins a file that some Windows programs have written.
const byteOrderMark = "\uFEFF"

var (
	headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

	// bareSchemes are what is left of a value such as "Bearer "+os.Getenv(name), if that variable is not set.
	bareSchemes = []string{"Bearer", "Basic", "Token", "Bot"}
)

// credentialList is what WithCredentials has been given for one host.
type credentialList struct {
	site   site
	header string
	values []string
}

func (c *config) addCredentials(s site, header string, values []string) {
	i := slices.IndexFunc(c.credentials, func(l *credentialList) bool { return l.site.sameHost(s) })
	if i < 0 {
		i = len(c.credentials)
		c.credentials = append(c.credentials, &credentialList{site: s, header: header})
		c.trials = newTrials()
	}
	list := c.credentials[i]
	must(list.header == header, "WithCredentials: one host has been given two different headers")
	list.site.onlyHTTPS = list.site.onlyHTTPS || s.onlyHTTPS
	for _, value := range values {
		if !slices.Contains(list.values, value) {
			list.values = append(list.values, value)
		}
	}
}

// site is where a pool's credentials may be sent.
type site struct {
	name      string // with no trailing dot
	port      string // "" for the default of the scheme
	onlyHTTPS bool
}

const httpPort, httpsPort = "80", "443"

// parseSite reads a host as a user may type it.
func parseSite(text string) (s site, ok bool) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.User != nil || !slices.Contains([]string{"", "http", "https"}, u.Scheme) {
		return s, false
	}
	if u.Scheme == "" && u.Port() == httpsPort {
		u.Scheme = "https"
	}
	s = siteOf(u)
	bareIPv6 := strings.Contains(s.name, ":") && !strings.HasPrefix(u.Host, "[")
	return s, s.name != "" && !bareIPv6 && !strings.ContainsAny(s.name, "*,;")
}

func siteOf(u *url.URL) site {
	s := site{name: strings.TrimSuffix(u.Hostname(), "."), port: u.Port(), onlyHTTPS: sameName(u.Scheme, "https")}
	if s.onlyHTTPS && s.port == httpsPort || !s.onlyHTTPS && s.port == httpPort {
		s.port = ""
	}
	return s
}

func (s site) sameHost(other site) bool { return sameName(s.name, other.name) && s.port == other.port }

// String returns the site's name in statistics.
func (s site) String() string { return strings.TrimSuffix(strings.ToLower(s.name)+":"+s.port, ":") }

// covers reports whether a request may carry the site's credentials.
func (s site) covers(req *http.Request) bool {
	to := siteOf(req.URL)
	if !s.sameHost(to) {
		return false
	}
	return to.onlyHTTPS || !s.onlyHTTPS && !redirectedFromHTTPS(req)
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

// sender is a base transport that adds one credential. Nothing that it is given or returns has the credential.
type sender struct {
	base          http.RoundTripper
	header, value string
}

// RoundTrip implements [http.RoundTripper].
func (s *sender) RoundTrip(req *http.Request) (*http.Response, error) {
	sent := *req
	sent.Header = http.Header{s.header: {s.value}}
	for name, values := range req.Header {
		if !sameName(name, s.header) {
			sent.Header[name] = slices.Clip(values)
		}
	}
	resp, err := s.base.RoundTrip(&sent)
	if resp != nil {
		resp.Request = req
	}
	return resp, s.redact(err)
}

// redact takes the credential out of the text of an error, which may be nil.
func (s *sender) redact(err error) error {
	secret := s.value[strings.LastIndex(s.value, " ")+1:] // without a scheme
	if err == nil || !strings.Contains(err.Error(), secret) {
		return err
	}
	return &censoredError{text: strings.ReplaceAll(err.Error(), secret, "[credential]"), cause: err}
}

// censoredError is an error with another text. It matches what its cause matches, but does not unwrap to it.
type censoredError struct {
	text  string
	cause error
}

func (e *censoredError) Error() string        { return e.text }
func (e *censoredError) Is(target error) bool { return errors.Is(e.cause, target) }
func (e *censoredError) As(target any) bool   { return errors.As(e.cause, target) }
