package batch

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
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

// origin is a scheme, a host and a port in one spelling, such as "https://api.example.com".
type origin string

const anyOrigin origin = "*"

func originOf(u *url.URL) origin {
	defaultPort := ":80"
	if u.Scheme == "https" {
		defaultPort = ":443"
	}
	return origin(u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), defaultPort))
}

// parseOrigin reads a host as a user may type it: a name with an optional port, or a URL.
func parseOrigin(text string) (origin, bool) {
	text = strings.TrimSpace(text)
	switch {
	case origin(text) == anyOrigin:
		return anyOrigin, true
	case strings.Contains(text, "://"):
	case strings.HasSuffix(text, ":443"):
		text = "https://" + text
	default:
		text = "http://" + text
	}
	u, err := input.ParseURL(text)
	if err != nil || strings.Contains(u.Host, "*") {
		return "", false
	}
	return originOf(u), true
}

// covers reports whether what is meant for o may go to other. It may move from HTTP to HTTPS, but not back.
func (o origin) covers(other origin) bool {
	return o == anyOrigin || o == other || string(other) == strings.Replace(string(o), "http://", "https://", 1)
}

// headers is --header, and who may have it.
type headers struct {
	all, harmless http.Header
	trusted       []string // the origins that get all; complete only after settleHosts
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
		h.trusted = append(h.trusted, string(originOf(base)))
	}
	for i, host := range hosts {
		o, ok := parseOrigin(host)
		if !ok {
			return nil, fmt.Errorf("--header-host number %d is not like api.example.com, localhost:8080, https://api.example.com or *", i+1)
		}
		h.trusted = append(h.trusted, string(o))
	}
	return h, nil
}

// settleHosts chooses the trusted origins if no flag has named any: those of the run that is being resumed, or else
// that of the first request. A resumed run begins at another line, whose host must not get the credential. j may be nil.
func (h *headers) settleHosts(first origin, j *journal.Journal) error {
	if len(h.trusted) == 0 && j != nil {
		h.trusted = j.HeaderHosts()
	}
	if len(h.trusted) == 0 {
		h.trusted = []string{string(first)}
	}
	if j == nil {
		return nil
	}
	return j.SetHeaderHosts(h.trusted)
}

// withholds reports whether some of the headers are kept from an origin.
func (h *headers) withholds(from origin) bool {
	return len(h.all) > len(h.harmless) && !slices.ContainsFunc(h.trusted, func(o string) bool { return origin(o).covers(from) })
}

// explainWithholding says which headers are kept from an origin, and what to do about it.
func (h *headers) explainWithholding(from origin) string {
	private := slices.DeleteFunc(slices.Sorted(maps.Keys(h.all)), func(name string) bool { return h.harmless[name] != nil })
	return fmt.Sprintf("requests to %s are sent without --header %s, which goes only to %s; to change that, name each host with --header-host",
		from, strings.Join(private, ", "), strings.Join(h.trusted, ", "))
}

// forRequest returns all the headers of a request. A line's own take the place of those from --header.
func (h *headers) forRequest(r *input.Request) http.Header {
	header := http.Header{}
	if r.IsJSON {
		header.Set("Content-Type", "application/json")
	}
	if h.withholds(originOf(r.URL)) {
		maps.Copy(header, h.harmless)
	} else {
		maps.Copy(header, h.all)
	}
	maps.Copy(header, r.Header)
	return header
}

// checkRedirect takes the private headers, a line's own included, from a request that has been sent on to another
// origin. They stay off even if it is then sent back, since the other origin has chosen that URL.
func checkRedirect(next *http.Request, via []*http.Request) error {
	const maxRedirects = 10
	if len(via) >= maxRedirects {
		return errors.New("stopped after 10 redirects")
	}
	to := originOf(next.URL)
	for _, earlier := range slices.Backward(via) {
		from := originOf(earlier.URL)
		if !from.covers(to) {
			next.Header = harmlessPartOf(next.Header)
			break
		}
		to = from
	}
	return nil
}
