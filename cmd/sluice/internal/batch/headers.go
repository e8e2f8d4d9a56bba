package batch

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
)

// harmlessHeaders go to every host. Any other header is private, since a credential can have any name.
var harmlessHeaders = []string{
	"Accept", "Accept-Charset", "Accept-Encoding", "Accept-Language", "Cache-Control", "Content-Language", "Content-Type",
	"Dnt", "From", "If-Modified-Since", "Pragma", "Range", "User-Agent",
}

func harmlessPartOf(header http.Header) http.Header {
	part := maps.Clone(header)
	maps.DeleteFunc(part, func(name string, _ []string) bool { return !slices.Contains(harmlessHeaders, name) })
	return part
}

// anyOrigin is --header-host *.
const anyOrigin urls.Origin = "*"

// parseOrigin reads a host as a user may type it: a URL, or a name with an optional port. A name means HTTPS unless it is
// on this machine, so that a slip in the input cannot send a credential over the network in clear text.
func parseOrigin(text string) (urls.Origin, bool) {
	text = strings.TrimSpace(text)
	if urls.Origin(text) == anyOrigin {
		return anyOrigin, true
	}
	hasScheme := strings.Contains(text, "://")
	if !hasScheme {
		text = "https://" + text
	}
	u, err := input.ParseURL(text)
	if err != nil || strings.Contains(u.Host, "*") {
		return "", false
	}
	isLocal := strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(u.Hostname()).IsLoopback()
	if !hasScheme && isLocal && u.Port() != "443" {
		u.Scheme = "http"
	}
	return urls.OriginOf(u), true
}

// covers reports whether what is meant for one origin may go to another. It may move from HTTP to HTTPS, but not back.
func covers(meant, other urls.Origin) bool {
	return meant == anyOrigin || meant == other || string(other) == strings.Replace(string(meant), "http://", "https://", 1)
}

// headers is --header, and who may have it. What the flags call a host is an origin here.
type headers struct {
	all, harmless http.Header
	trusted       []urls.Origin // those that get all; empty until the first request if no flag names one
}

func newHeaders(texts, hosts []string, base *url.URL) (*headers, error) {
	all, err := cli.ParseHeaders(texts)
	if err != nil {
		return nil, err
	}
	h := &headers{all: all, harmless: harmlessPartOf(all)}
	for name, values := range all {
		// Without quotes, the value would be taken for the input's name, and be shown in an error.
		if h.harmless[name] == nil && slices.Contains(values, "") {
			return nil, errors.New(`a --header has no value; put the whole of "Name: value" in quotes, and check that any variable in it is set`)
		}
	}
	if base != nil {
		h.trusted = append(h.trusted, urls.OriginOf(base))
	}
	for i, host := range hosts {
		origin, ok := parseOrigin(host)
		if !ok {
			return nil, fmt.Errorf("--header-host number %d is not like api.example.com, localhost:8080, https://api.example.com or *", i+1)
		}
		h.trusted = append(h.trusted, origin)
	}
	return h, nil
}

// trustByDefault trusts the origin of the batch's first request, unless a flag has named any. A resumed run begins at
// another line, whose origin must not get the credential, so the journal keeps the first one. j may be nil.
func (h *headers) trustByDefault(firstOfRun urls.Origin, j *journal.Journal) error {
	first := firstOfRun
	isResumed := j != nil && j.IsResumed()
	if isResumed {
		first = j.FirstOrigin()
	}
	if len(h.trusted) == 0 {
		h.trusted = []urls.Origin{first}
	}
	if j == nil || isResumed {
		return nil
	}
	return j.SetFirstOrigin(first)
}

// withholds reports whether some of the headers are kept from an origin.
func (h *headers) withholds(from urls.Origin) bool {
	return len(h.all) > len(h.harmless) && !slices.ContainsFunc(h.trusted, func(o urls.Origin) bool { return covers(o, from) })
}

// explainWithholding says which headers are kept from an origin, and what to do about it.
func (h *headers) explainWithholding(from urls.Origin) string {
	private := slices.DeleteFunc(slices.Sorted(maps.Keys(h.all)), func(name string) bool { return h.harmless[name] != nil })
	var trusted []string
	for _, origin := range h.trusted {
		trusted = append(trusted, string(origin))
	}
	return fmt.Sprintf("requests to %s are sent without --header %s, which goes only to %s; to change that, name each with --header-host",
		from, strings.Join(private, ", "), strings.Join(trusted, ", "))
}

// forRequest returns all the headers of a request. A line's own take the place of those from --header.
func (h *headers) forRequest(r *input.Request) http.Header {
	header := http.Header{}
	if r.IsJSON {
		header.Set("Content-Type", "application/json")
	}
	if h.withholds(urls.OriginOf(r.URL)) {
		maps.Copy(header, h.harmless)
	} else {
		maps.Copy(header, h.all)
	}
	maps.Copy(header, r.Header)
	return header
}

// withholdFromOtherOrigins takes the private headers, a line's own included, from a request that has been redirected to
// another origin. They stay off even if it is then sent back, since the other origin has chosen that URL.
func withholdFromOtherOrigins(next *http.Request, via []*http.Request) {
	to := urls.OriginOf(next.URL)
	for _, earlier := range slices.Backward(via) { // each hop, from the latest to the first
		from := urls.OriginOf(earlier.URL)
		if !covers(from, to) {
			next.Header = harmlessPartOf(next.Header)
			return
		}
		to = from
	}
}
