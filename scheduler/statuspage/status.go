// Package statuspage shows why a scheduler's work waits. [Handler] serves a live page, and [Read]
// returns the same facts to a program.
//
// Both speak of hosts, credentials and quotas, and not of the scheduler's tree of targets. All their
// text is printable, on one line and of bounded length. Whatever looks like a credential, or like a
// hash of one, is replaced with a tag of five letters. A tag stays the same for as long as the process
// runs, and is made with a random key, so that it cannot be used to test a guess.
package statuspage

import (
	"time"

	"github.com/sluice/sluice/scheduler"
)

// Status is what the page shows, and its JSON form. Its size is bounded, however many keys there are.
type Status struct {
	Time time.Time `json:"time"`

	// Queue describes the scheduler as a whole.
	Queue

	// Endpoints has the endpoints, pools and sets of keys that are directly below the scheduler. Parts
	// has the busiest of what lies within those: hosts, credentials, tenants, keys and pools' members.
	Endpoints []Queue `json:"endpoints"`
	Parts     []Queue `json:"parts"`

	// Quotas has each quota once. If there are too many, it has the fullest.
	Quotas []Quota `json:"quotas"`

	// History has the starts and refusals of the last five minutes, as in [scheduler.Stats].
	History []scheduler.Interval `json:"history"`

	// Problems has the faults that need attention, such as Redis being out of reach.
	Problems []Problem `json:"problems"`

	// Partial means that there are more keys, endpoints or quotas than the lists have. The counts of
	// jobs include them all the same.
	Partial bool `json:"partial"`
}

// Place says where something is. Both fields are empty for the scheduler as a whole.
type Place struct {
	// Endpoint is the name of the one in [Status.Endpoints] that it lies in.
	Endpoint string `json:"endpoint,omitempty"`

	// Where is its full name, such as "github › api.github.com › search".
	Where string `json:"where,omitempty"`
}

// Queue describes the jobs at a place and below it.
type Queue struct {
	Place

	// These are as in [scheduler.TargetStats].
	Queued   int    `json:"queued"`
	Running  int    `json:"running"`
	Finished uint64 `json:"finished"`
	Failed   uint64 `json:"failed"`
	Retried  uint64 `json:"retried"`
	Refused  uint64 `json:"refused"`

	// Waiting says why the next job waits, as in "waiting for the limit of 30/min at search, 42s more".
	// It is empty if nothing holds that job.
	Waiting string `json:"waiting,omitempty"`

	// Cause is that reason in a word: "limit", "server_quota", "pace", "pause", "concurrency",
	// "manual_pause", "share", "batch", "pool", "fault" or "other".
	Cause string `json:"cause,omitempty"`

	// QueueEnds estimates when the last queued job will start. It is zero if no job is queued, or if
	// some wait for Resume.
	QueueEnds time.Time `json:"queue_ends,omitzero"`
}

// Quota is one thing that can run out.
type Quota struct {
	Place

	// Name tells it from the others at its place, as in "30/min" or "tokens".
	Name string `json:"name"`

	// Kind is "limit" for a stated limit, "concurrency" for a cap on running jobs, "server_quota" for
	// what a server reports, "pace" for one learned from refusals, "pause" for a wait that followed a
	// refusal, or "manual_pause".
	Kind string `json:"kind"`

	// Unit is what it counts, such as "requests" or "tokens". A pause has none.
	Unit string `json:"unit,omitempty"`

	// Each of these is nil if it is not known. Used can pass Size, but Left is never negative.
	Size *int64 `json:"size,omitempty"`
	Used *int64 `json:"used,omitempty"`
	Left *int64 `json:"left,omitempty"`

	// WindowSeconds is the time in which it allows Size, or 0 if that is not known.
	WindowSeconds float64 `json:"window_seconds,omitempty"`

	// Resets is when some or all of what is used comes back, or when a pause ends. It is zero if that
	// is not known, or if nothing is used.
	Resets time.Time `json:"resets,omitzero"`
}

// Problem is a fault, such as "credential 2 is set aside after a 401".
type Problem struct {
	Place
	Text string `json:"text"`
}

// Read returns the status of s, and may be called many times a second. Finding the busiest keys means
// visiting them all. So beyond 10,000 keys, Read reuses a reading for twenty times as long as it took,
// and [Status.Time] says how old that is.
func Read(s *scheduler.Scheduler) Status { return summarize(recentStats(s)) }
