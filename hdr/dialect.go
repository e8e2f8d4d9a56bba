package hdr

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// Dialect says which headers describe a quota. Set only those that the server sends.
//
// Header names match in any letter case. A field may list several, separated by
// commas: the first that is present is read. A name may hold one "*", after at
// least three characters, to cover a family of quotas. The text that it matches
// is added to the reading's name and, where it can, gives the unit and the
// window, as "tokens-per-minute" does.
type Dialect struct {
	// Name is required, and names the dialect's readings.
	Name string

	// Unit is what the quota counts. Empty means [quota.Requests].
	Unit string

	// Window is the window's length, for when no header gives it.
	Window time.Duration

	// Limit, Remaining and Used are the headers that hold counts.
	Limit, Remaining, Used string

	// Reset is the header that says when quota returns, as a date, a duration
	// such as "1m30s", or a number in ResetFormat.
	Reset       string
	ResetFormat ResetFormat

	// These headers hold a length of time: ResetAfter until quota returns (it
	// wins over Reset), Period of the window, and RetryAfter until the next try.
	// Their numbers are seconds, or milliseconds if Millis is set.
	ResetAfter, Period, RetryAfter string
	Millis                         bool

	// Consumed is the header that holds this one request's cost, in Unit.
	Consumed string

	// Bucket is the header that names the quota that was charged.
	Bucket string

	// Scope is a header whose value, if among GlobalScopes, says that a refusal
	// covers every route.
	Scope        string
	GlobalScopes []string

	// ZeroMeansNone makes a limit of 0 mean unmetered, and a reset of 0 absent.
	ZeroMeansNone bool

	// Header and Read take the place of the counts and the reset, for a header
	// with a syntax of its own. Read gets the value, with repeated lines joined
	// by commas, and may be called from many goroutines. Its readings take the
	// dialect's Name, Unit and Window where they have none.
	Header string
	Read   func(value string, now time.Time) []quota.Reading

	policy string // a header that lists windows
	decode func(group) []draft

	summary     bool // may repeat a quota that other headers describe
	freeRefusal bool // Consumed is sent with a refusal, but not charged
}

// ResetFormat is the meaning of a bare number in a reset header.
type ResetFormat int

// The formats of a reset.
const (
	// ByValue reads a number under 1e9 as Seconds, one under 1e12 as
	// UnixSeconds, and any other as UnixMilliseconds.
	ByValue          ResetFormat = iota
	Seconds                      // from now
	Milliseconds                 // from now
	UnixSeconds                  // since 1970
	UnixMilliseconds             // since 1970
)

func (f ResetFormat) valid() bool { return f >= ByValue && f <= UnixMilliseconds }

// role is what a header means within its dialect.
type role uint8

const (
	roleLimit role = iota
	roleRemaining
	roleUsed
	roleReset
	roleResetAfter
	rolePeriod
	roleRetryAfter
	roleConsumed
	roleBucket
	roleScope
	roleHeader
	rolePolicy
	roleDate
	roleAge
	numRoles
)

func (d *Dialect) headers() [numRoles]string {
	return [numRoles]string{
		roleLimit: d.Limit, roleRemaining: d.Remaining, roleUsed: d.Used,
		roleReset: d.Reset, roleResetAfter: d.ResetAfter, rolePeriod: d.Period, roleRetryAfter: d.RetryAfter,
		roleConsumed: d.Consumed, roleBucket: d.Bucket, roleScope: d.Scope,
		roleHeader: d.Header, rolePolicy: d.policy,
	}
}

func (d *Dialect) delayFormat() ResetFormat {
	if d.Millis {
		return Milliseconds
	}
	return Seconds
}
