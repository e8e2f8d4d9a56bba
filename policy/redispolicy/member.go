package redispolicy

import (
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// member is one process's side of one shared policy. Its state is grouped by subject, and the
// file that declares each group has the methods for it.
type member struct {
	settings
	client *clientState
	number int64  // tells it from the client's other members
	name   string // tells it from the fleet's other members: "CLIENT:NUMBER"
	key    string

	// lock is the lock of every rule's meter, so jobs are admitted under it. It guards the fields
	// below, and the member's methods expect it to be held unless they say otherwise.
	lock *admit.Lock

	rules []*remoteRule // of the Shared that it serves

	// counters has the counters of all the rules. A call under way keeps the slice, so it is
	// replaced and never changed in place.
	counters []*counter

	settingsVersion int           // rises when a source's settings change
	reportDelay     time.Duration // how long a report may wait, so that it covers more jobs
	pausedUntil     quota.Instant // the end of the latest pause, whichever member was told of it
	activeAt        quota.Instant // when the member last had a job, or a reason to call

	tracker  *sharedTracker // nil unless a source is a Tracker
	grant    grant
	waitlist waitlistState
	calls    callState
	schedule schedule
	outage   outage
	flushes  []flush
}

func newMember(client *clientState, key string, config settings) *member {
	m := &member{
		settings:    config,
		client:      client,
		number:      client.memberCount.Add(1),
		key:         key,
		lock:        new(admit.Lock),
		pausedUntil: quota.Always,
		grant:       newGrant(),
		calls:       newCallState(),
		schedule:    newSchedule(),
	}
	m.name = client.id + ":" + strconv.FormatInt(m.number, 10)
	return m
}

// update takes the lock, runs f, and has the waiting jobs checked again.
func (m *member) update(f func(now quota.Instant)) {
	m.lock.Lock()
	defer m.lock.UnlockOrCrash()
	f(m.lock.Now())
	m.wakeJobs()
}

// wakeJobs has the jobs that wait for the member checked again.
func (m *member) wakeJobs() {
	for _, r := range m.rules {
		r.meter.Wake()
	}
}

// hasWaitingJobs reports whether some job waits for one of the member's rules.
func (m *member) hasWaitingJobs() bool {
	return slices.ContainsFunc(m.rules, func(r *remoteRule) bool { return r.meter.Awaited() })
}

// hasRunningJobs reports whether some job that the member admitted may yet give something back.
// Every job passes through all the rules, so the first one knows.
func (m *member) hasRunningJobs() bool { return m.rules[0].meter.Running() }

// hasGate reports whether one of the shared limits is a gate.
func (m *member) hasGate() bool {
	return slices.ContainsFunc(m.counters, func(k *counter) bool { return k.Kind == kindGate })
}
