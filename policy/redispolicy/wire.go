package redispolicy

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/quota"
)

// This file has the format of a call and of its reply. A process always runs the script that it
// was built with, so the format can change between releases. What the script stores cannot.

// The version in these names must change whenever two releases could not share a key.
const (
	keyPrefix     = "sluice:v1:quota:"
	channelPrefix = "sluice:v1:wake:"

	// lostChannel carries the name of each key that is found to have lost its counts.
	lostChannel = channelPrefix + "lost"
)

// maxAmount caps every count and cost. The script stores 14 digits of a number, so this leaves
// room for sums.
const maxAmount = 10_000_000_000_000

// micros is a duration or a time in microseconds, the script's unit. A time is either a Unix
// time, or a key time: the time since the key was made.
type micros int64

// microsUp rounds a duration up to whole microseconds. A negative one becomes 0.
func microsUp(d time.Duration) micros {
	if d <= 0 {
		return 0
	}
	return microsDown(d-1) + 1
}

func microsDown(d time.Duration) micros { return micros(d / time.Microsecond) }

func (m micros) duration() time.Duration { return time.Duration(m) * time.Microsecond }

// callArgs is the script's one argument. Members' clocks need not agree with the server's, so
// most times in it are durations from when the call was made.
//
// The script tests whether a field is present, and 0 is true in Lua. So omitempty matters.
type callArgs struct {
	Member        string `json:"member"`
	ChannelPrefix string `json:"channelPrefix"`
	Seq           int64  `json:"seq"`           // the call's number, which a repeat keeps
	Age           micros `json:"age,omitempty"` // since the first call with that number
	Lease         micros `json:"lease"`
	RoundTrip     micros `json:"roundTrip,omitempty"` // how long the member's calls take

	// KeyID, KeyTime and Acked are from the member's latest reply, and Acked is that call's
	// number. They show the script whether the server has lost anything since. If it has,
	// the key grants nothing for QuietPeriod.
	KeyID       int64  `json:"keyID,string"`
	KeyTime     micros `json:"keyTime"`
	Acked       int64  `json:"acked"`
	QuietPeriod micros `json:"quietPeriod,omitempty"`

	// Pause is what is left of the latest pause that the member knows of. The script applies it if
	// PauseIsNew, or if the key has been lost. If it always did, every call would lengthen the pause
	// by the time that the call took to arrive.
	Pause      micros `json:"pause,omitempty"`
	PauseIsNew bool   `json:"pauseIsNew,omitempty"`

	// Running means that the member may yet give something back, usually because it has jobs running.
	Running bool `json:"running,omitempty"`

	// SpentHold means that the member spent all of its previous hold, and left that out of Counters.
	SpentHold bool `json:"spentHold,omitempty"`

	// Want is how many jobs the member asks room for. Counters has the costs of one.
	Want int64 `json:"want,omitempty"`

	// WantsTicket means that the member takes or keeps a ticket, unless this call ends its turn.
	WantsTicket bool `json:"wantsTicket,omitempty"`

	Counters []counterArgs `json:"counters"`
	Journal  *journalArgs  `json:"journal,omitempty"` // only for a Tracker
}

// MarshalBinary is how go-redis encodes the argument.
func (a *callArgs) MarshalBinary() ([]byte, error) { return json.Marshal(a) }

// counterArgs is what a call says about one counter.
type counterArgs struct {
	counterDef

	// Cost is what one of the jobs that the member asks about costs this counter.
	Cost int64 `json:"cost,omitempty"`

	// Keep is the amount of the member's new hold: all that is granted and unused, or in flight.
	// A new grant is added to it. The hold expires after TTL.
	Keep int64  `json:"keep,omitempty"`
	TTL  micros `json:"ttl"`

	// Spent is what the member has spent since its previous report, the last of it Age ago.
	Spent int64  `json:"spent,omitempty"`
	Age   micros `json:"age,omitempty"`

	// MayBeEarlier means that some of Spent may have reached the API before the time that it is
	// counted at. Only a fixed window needs to know.
	MayBeEarlier bool `json:"mayBeEarlier,omitempty"`

	// Refunds give back what earlier calls reported as spent. Each is a pair: the key time of the
	// spend, and the amount.
	Refunds [][2]int64 `json:"refunds,omitempty"`

	// Seen is the fleet's use in the member's latest reply, which has all come back after SeenFor.
	// SeenCredit is the same for a credit counter. The script restores them if the key has been lost.
	Seen       int64         `json:"seen,omitempty"`
	SeenFor    micros        `json:"seenFor,omitempty"`
	SeenCredit *creditUpdate `json:"seenCredit,omitempty"`

	// Edges has three boundaries of a calendar window, as Unix times.
	Edges []micros `json:"edges,omitempty"`

	// Credit sums up the API's answers since the previous report, for a credit counter.
	Credit *creditUpdate `json:"credit,omitempty"`
}

// counterDef is a counter's identity and limit. The script stores these fields under these names.
//
// For example, a rolling window of 100 tokens a minute has the ID "rolling 1m0s unit tokens" and
// the Resource "unit tokens". An ID always ends with its Resource, and that ends with the unit if
// there is one. The unit keeps the program's spelling, because the first release's script compares
// names exactly.
type counterDef struct {
	ID       string  `json:"id"`
	Resource string  `json:"lane"` // what is counted: "unit U", "credit U", or "slots"
	Kind     string  `json:"kind"`
	Cap      int64   `json:"cap"`   // the most that may be in use
	Count    int64   `json:"count"` // what a bucket gets back in each Per; 1 for other kinds
	Per      float64 `json:"per"`   // in microseconds
}

// sameResource reports whether two counters count the same thing, however they spell its unit.
func (d counterDef) sameResource(other counterDef) bool {
	return quota.SameUnit(d.Resource, other.Resource)
}

// sameCounter reports whether two IDs differ at most in how they spell the unit.
func (d counterDef) sameCounter(other counterDef) bool {
	return d.sameResource(other) && strings.TrimSuffix(d.ID, d.Resource) == strings.TrimSuffix(other.ID, other.Resource)
}

// journalArgs is what a call says about the journal.
type journalArgs struct {
	NextPage int64        `json:"nextPage"`       // the first page that the member has not read
	Page     string       `json:"page,omitempty"` // a page to add
	Probe    *probeTiming `json:"probe,omitempty"`

	// A member that holds a grant may start requests that are in no page yet. HoldsGrant says
	// whether it still holds one, and GrantFor is how long that or a new one can be used for.
	HoldsGrant bool   `json:"holdsGrant,omitempty"`
	GrantFor   micros `json:"grantFor"`
}

// reply is what the script returns. Its durations count from when the script ran.
type reply struct {
	keyID    int64
	keyTime  micros
	actedAt  micros // the key time at which the call acted: earlier than keyTime if this copy is a repeat
	unixTime micros
	keyLife  time.Duration // until the key has nothing left to remember
	pause    time.Duration // what is left of the fleet's pause

	granted   int64 // how many jobs
	hasTicket bool

	// These fields are for a job that must wait. Each duration may be unknownWait.
	wait        time.Duration // until its turn is expected
	certainWait time.Duration // it cannot start sooner, whatever other members do
	recheck     time.Duration // until a hold, ticket or limit that is in its way may expire
	blocker     int           // the index of the counter that holds it longest, or -1 if none does

	counters []counterStatus // in the order of the call's Counters

	// These fields are for a Tracker.
	members         int64 // how many have called lately
	journalComplete bool  // every request that has left is in the journal
	nextPage        int64
	pages           []string // those that the member has not read

	// metered means that some credit counter of the key limits the fleet. The member cannot tell
	// that from counters, since the credit may be in a unit that only other members have seen.
	metered bool
}

// unknownWait stands for a duration that the script cannot tell.
const unknownWait = -time.Microsecond

// counterStatus is the fleet's state of one counter.
type counterStatus struct {
	capacity   int64
	used       int64         // spent or held; for a credit counter, minus the credit
	nextRefill time.Duration // until some of that comes back, or until a credit counter's reset
	recovery   time.Duration // until all of it has come back
	totalSpent int64         // all that was ever spent from a credit counter
}

// A reply is an array: headerNumbers integers, then counterNumbers more for each counter, and
// then any pages as strings. The end of script/main.lua builds it.
const (
	headerNumbers  = 16
	counterNumbers = 5
)

// parseReply reads the result of a call that had so many counters.
func parseReply(result *redis.Cmd, counters int) (*reply, error) {
	values, err := result.Slice()
	if err != nil {
		return nil, err
	}
	numbers := make([]int64, 0, len(values))
	var pages []string
	for _, value := range values {
		switch v := value.(type) {
		case int64:
			numbers = append(numbers, v)
		case string:
			pages = append(pages, v)
		}
	}
	if len(numbers) != headerNumbers+counterNumbers*counters {
		return nil, fmt.Errorf("the script returned %d numbers for %d limits", len(numbers), counters)
	}

	next := func() int64 {
		n := numbers[0]
		numbers = numbers[1:]
		return n
	}
	nextDuration := func() time.Duration { return micros(next()).duration() }
	r := &reply{
		keyID:           next(),
		keyTime:         micros(next()),
		actedAt:         micros(next()),
		unixTime:        micros(next()),
		keyLife:         nextDuration(),
		pause:           nextDuration(),
		granted:         next(),
		wait:            nextDuration(),
		certainWait:     nextDuration(),
		recheck:         nextDuration(),
		blocker:         int(next()),
		members:         next(),
		metered:         next() == 1,
		journalComplete: next() == 1,
		nextPage:        next(),
		hasTicket:       next() == 1,
		pages:           pages,
		counters:        make([]counterStatus, counters),
	}
	for i := range r.counters {
		r.counters[i] = counterStatus{
			capacity:   next(),
			used:       next(),
			nextRefill: nextDuration(),
			recovery:   nextDuration(),
			totalSpent: next(),
		}
	}
	return r, nil
}
