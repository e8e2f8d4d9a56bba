package hdr

import (
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// Sign says what a response means where its status alone would mislead, such as a 400 that is a
// refusal, or a 429 that no wait will mend. A response shows a sign if it has one of the Statuses
// and all of the Clues. If it shows several signs, only the first counts.
type Sign struct {
	// Name is required, and appears in the panic for an invalid sign.
	Name string

	// Statuses are those that may show the sign. Empty means 400 to 599.
	Statuses []int

	// Path, if set, is text that the request's path must contain, in the same letter case.
	Path string

	// Clues are what else the response must have. The body is read only if the Path and the
	// clues in headers fit. So a sign for a success should have one of those, or else the body
	// of every success is read.
	Clues []Clue

	// Meaning is required. Scope is whom a refusal or a failure concerns.
	Meaning Meaning
	Scope   Scope

	// WaitField is the field of the body that says how long to wait, in seconds or as in "1.5s".
	// Wait is used if the body does not say, unless a quota is empty: then its reset is the better
	// guide. A Retry-After header wins over both.
	WaitField string
	Wait      time.Duration
}

// Clue is a header, or a field of the body, that a response must have. Set one of the two. Each
// may list several names, separated by commas, of which any will do. Letter case does not
// matter anywhere.
type Clue struct {
	Header string

	// Field is a dotted name in a JSON body, such as "error.details.reason". Where it meets a
	// list, it looks in every element. If it names an object or a list, every value inside
	// counts. A null is not a value. In an XML body, Field is the name of an element. A body of
	// plain text is the single field "message".
	Field string

	// Matches is a regular expression that some part of a value must match. Empty means any value.
	// A header's values are split at commas, and a field's are cut to 1,024 bytes.
	Matches string

	// Absent inverts the clue: the response must have no such value. A Field is known to be
	// absent only from a body that was read to its end.
	Absent bool
}

// Meaning is what a [Sign] says of a request.
type Meaning int

// The meanings of a sign, and what each sets in a [quota.Report].
const (
	// Refused means that a limit turned the request away. It sets Throttled.
	Refused Meaning = iota + 1

	// Overloaded means that the server had no capacity, and did not act. It sets Throttled,
	// Unavailable and Repeatable.
	Overloaded

	// Hopeless means that the request is not worth waiting for: it lacks permission, or is larger
	// than any quota. It sets Final, and clears Throttled.
	Hopeless

	// Retry means that the server asks for the request again. It sets Repeatable, and
	// Unavailable unless the status makes it a refusal.
	Retry

	// DoNotRetry means that the server asks not to get the request again. It sets Final. A
	// refusal stays one, so other requests still keep to its wait.
	DoNotRetry

	// Rejected is Hopeless where the credential is at fault: it is invalid, it has no money, or its
	// quota is spent for the day. The server did not act. See [Parser.Rejects].
	Rejected
)

// Scope is whom a [Sign] concerns.
type Scope int

// The scopes of a sign.
const (
	// SameQuota is the requests that draw on the same quota as this one.
	SameQuota Scope = iota

	// OneRequest is this request alone, as when an object is locked. It sets Isolated.
	OneRequest

	// EveryRoute is all the requests of the credential. It sets Global.
	EveryRoute
)

// coversStatus reports whether a response with that status may show the sign.
func (s *Sign) coversStatus(status int) bool {
	if len(s.Statuses) == 0 {
		return status >= firstErrorStatus
	}
	return slices.Contains(s.Statuses, status)
}

// applyTo writes the sign's meaning and scope into a report.
func (s *Sign) applyTo(r *quota.Report) {
	switch s.Meaning {
	case Refused:
		r.Throttled = true
	case Overloaded:
		r.Throttled = true
		r.Unavailable = true
		r.Repeatable = true
	case Hopeless, Rejected:
		r.Throttled = false
		r.Final = true
	case Retry:
		r.Unavailable = !r.Throttled
		r.Repeatable = true
	case DoNotRetry:
		r.Final = true
	}
	r.Isolated = s.Scope == OneRequest
	r.Global = r.Global || s.Scope == EveryRoute
}
