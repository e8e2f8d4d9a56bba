package httpsched

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// This file reads the arguments of WithCredentials. No message here repeats an argument, since arguments that are given in
// the wrong order put a credential in any of them.

// WithCredentials spreads the requests to one host over several credentials, each with its own quotas. It is for
// credentials that you are entitled to use together, such as those of several installations or deployments.
//
// A request gets its credential as it starts: of those with room, the one with the most to spare. If none has room, it
// waits for the first. A refusal pauses only its credential, and a retry picks again. A 401 or a billing failure sets the
// credential aside, to be tried again later, and the request goes on with another. If every credential is rejected, the
// caller gets the server's answer. Statistics and errors name a credential by its position among the host's values, from 1.
//
// host is a name with an optional port, or a URL, whose path is ignored. With https:// or port 443, plain HTTP gets no
// credential. Nor do subdomains, other ports, or a redirect from HTTPS to plain HTTP. With http:// and no port, the port is 80.
//
// Each value is the whole of the header, as in "Bearer "+key, and replaces any that the request has. Spaces and line
// ends around a value are removed. Empty and repeated values are left out, and it panics if none remains. Giving the
// option again for a host adds to its credentials.
func WithCredentials(host, header string, values ...string) Option {
	o, ok := parseOrigin(host)
	must(ok, `WithCredentials: host must be like "api.example.com", "localhost:8080" or "https://api.example.com", with no user or wildcard`)
	header = http.CanonicalHeaderKey(strings.TrimSuffix(strings.TrimSpace(header), ":"))
	must(headerName.MatchString(header), `WithCredentials: header must be a name, such as "Authorization"`)

	cleaned := make([]string, len(values))
	usable := 0
	for i, value := range values {
		value = strings.TrimSpace(strings.TrimPrefix(value, byteOrderMark))
		must(!strings.ContainsFunc(value, unicode.IsControl), "WithCredentials: value %d has a line break or a control character in it", i+1)
		if value != "" && !oneOf(value, bareSchemes) {
			cleaned[i] = value
			usable++
		}
	}
	must(usable > 0, "WithCredentials: there is no credential: all %d values are empty", len(values))
	return func(c *config) { c.addCredentials(o, header, cleaned) }
}

// byteOrderMark begins a file that some Windows programs have written.
const byteOrderMark = "\uFEFF"

var (
	headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

	// bareSchemes are what is left of a value such as "Bearer "+os.Getenv(name), if that variable is not set.
	bareSchemes = []string{"Bearer", "Basic", "Token", "Bot"}
)

// credentialList is what WithCredentials has been given for one origin.
type credentialList struct {
	origin origin
	header string
	values []string // in the order given, with "" in the place of one that is left out
}

func (c *config) addCredentials(o origin, header string, values []string) {
	i := slices.IndexFunc(c.credentialLists, func(l *credentialList) bool { return l.origin.sameHostAndPort(o) })
	if i < 0 {
		// A request takes the first list that covers it, so one that names a port comes before one that does not.
		i = 0
		if o.port == "" {
			i = len(c.credentialLists)
		}
		c.credentialLists = slices.Insert(c.credentialLists, i, &credentialList{origin: o, header: header})
		c.trials = newTrials()
	}
	list := c.credentialLists[i]
	must(list.header == header, "WithCredentials: one host has been given two different headers")
	list.origin.onlyHTTPS = list.origin.onlyHTTPS || o.onlyHTTPS
	for _, value := range values {
		if slices.Contains(list.values, value) {
			value = ""
		}
		list.values = append(list.values, value)
	}
}
