package vendors

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
)

// all is in order of precedence. Azure comes before OpenAI, whose headers it also sends.
var all = []*Vendor{&gitHub, &discord, &anthropic, &azureOpenAI, &openAI, &gemini, &aws}

// Vendor describes one API.
type Vendor struct {
	// Name identifies the vendor to the other members of a fleet. It is unique, and never changes.
	Name string

	// KnownBy lists sets of prefixes of header names. A response is this vendor's if, for every
	// prefix in one set, it has a header that begins so.
	KnownBy [][]string

	// OwnPaths, if set, matches the paths that only this vendor has.
	OwnPaths *regexp.Regexp

	// OwnsOperations means that a request with a [Request.Operation] is this vendor's.
	OwnsOperations bool

	// Hosts are taken to be this vendor's before they have answered.
	Hosts []string

	// FreeStatus, if set, is a status for which the server does not charge the request.
	FreeStatus int

	// Repeatable, if set, matches the paths at which running a model has no other effect. The
	// vendor's own SDKs send such a request again after a 5xx or a network error.
	Repeatable *regexp.Regexp

	// Period, if set, is the window of the quotas of tokens, for responses that give no reset.
	Period time.Duration

	// Kinds are tried in order, and the first that matches a request applies.
	Kinds []Kind
}

// Kind says how to treat one kind of request.
type Kind struct {
	// Methods, Path and Mutation, where set, say which requests are of this kind. Mutation is
	// matched against a GraphQL document, from its first "mutation" keyword on.
	Methods        []string
	Path, Mutation *regexp.Regexp

	// Limits apply to the request. The most general comes first, and there are at most [MaxLimits].
	Limits []*Limit

	// Points is what the request costs in those limits whose unit is [PointsUnit].
	Points int64

	// SetAsideIn, if set, is a limit on other kinds of request. Once a credential has made a
	// request of this kind, that limit is lowered by its [Limit.SetAside], to leave room for more.
	SetAsideIn *Limit

	// Partition, if set, makes these requests count as those of a separate credential, so that
	// not even a global refusal of the real one holds them back.
	Partition string

	// Quota, if set, names the quota that the request draws on.
	Quota string

	// IgnoreCounts means that the counts in the response are those of some other quota.
	IgnoreCounts bool

	// CostVaries means that a request may cost more than one, so a quota may refuse it with some left.
	CostVaries bool

	// PerModel means that each model has a quota. The model's name is the first group of Path or,
	// if it has none, in the body.
	PerModel bool

	// PerOperation means that each [Request.Operation] has a quota.
	PerOperation bool

	// PromptUnits are the units in which the prompt is charged. OutputUnits are those in which the
	// request's cap on output, such as max_tokens, is charged.
	PromptUnits, OutputUnits []string
}

const (
	// PointsUnit is the unit of [Kind.Points]. No server reports counts in it.
	PointsUnit = "vendor points"

	// MaxLimits is the most limits that a kind has.
	MaxLimits = 4
)

// Limit is one limit of each credential.
type Limit struct {
	// Name appears in statistics and saved state, and is unique among all vendors.
	Name string

	// Concurrent caps the requests that await their responses. If it is 0, the limit is Windows, in Unit.
	Concurrent int64
	Windows    []quota.Limit
	Unit       string

	// SetAside is how much [Kind.SetAsideIn] takes off the limit, which must have only one window.
	SetAside int64

	// Negotiable means that the vendor raises it for some customers. A limit of the same period
	// from the user therefore replaces it.
	Negotiable bool
}

var post = []string{http.MethodPost}

// Recognise returns the vendor that gave a response to a request, or nil.
func Recognise(r *Request, response http.Header) *Vendor {
	return find(func(v *Vendor) bool {
		return v.owns(r) || slices.ContainsFunc(v.KnownBy, func(set []string) bool { return hasAll(response, set) })
	})
}

// Expect returns the vendor that a request is evidently for, before any response, or nil.
func Expect(r *Request) *Vendor {
	return find(func(v *Vendor) bool { return v.owns(r) || slices.Contains(v.Hosts, r.Host) })
}

// Named returns the vendor of that name, or nil.
func Named(name string) *Vendor {
	return find(func(v *Vendor) bool { return v.Name == name })
}

// LimitNamed returns the limit of that name, or nil.
func LimitNamed(name string) *Limit {
	for _, v := range all {
		for _, kind := range v.Kinds {
			if i := slices.IndexFunc(kind.Limits, func(l *Limit) bool { return l.Name == name }); i >= 0 {
				return kind.Limits[i]
			}
		}
	}
	return nil
}

func find(matches func(*Vendor) bool) *Vendor {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return nil
}

// owns reports whether a request can only be for this vendor, whatever its host.
func (v *Vendor) owns(r *Request) bool {
	if v.OwnsOperations && r.Operation != "" {
		return true
	}
	return v.OwnPaths != nil && v.OwnPaths.MatchString(r.Path)
}

// hasAll reports whether, for each of prefixes, some header begins with it.
func hasAll(h http.Header, prefixes []string) bool {
	return !slices.ContainsFunc(prefixes, func(prefix string) bool { return !hasHeader(h, prefix) })
}

func hasHeader(h http.Header, prefix string) bool {
	for name := range h {
		if len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
			return true
		}
	}
	return false
}
