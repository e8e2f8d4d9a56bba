package redispolicy

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// member is one process's side of one shared policy. Its state is grouped by subject, and the
// file that declares each group has the methods for it.
type member struct {
	settings
	client  *clientState
	number  int64  // tells it from the client's other members
	name    string // tells it from the fleet's other members: "CLIENT:NUMBER"
	key     string
	sources []source
	rules   []*remoteRule // one for each source

	// settingsMu is held from reading the sources' settings until they are applied, so that older
	// settings cannot overwrite newer ones. It is taken before lock.
	settingsMu sync.Mutex

	// lock is the lock of every rule's meter, so jobs are admitted under it. It guards the fields
	// below, and the member's methods expect it to be held unless they say otherwise.
	lock *admit.Lock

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

func newMember(client *clientState, key string, config settings, sources []source) *member {
	m := &member{
		settings:    config,
		client:      client,
		number:      client.memberCount.Add(1),
		key:         key,
		sources:     sources,
		pausedUntil: quota.Always,
		grant:       newGrant(),
		calls:       newCallState(),
		schedule:    newSchedule(),
	}
	m.name = client.id + ":" + strconv.FormatInt(m.number, 10)
	for _, src := range sources {
		m.rules = append(m.rules, newRemoteRule(m, src))
	}
	m.lock = &m.rules[0].meter.Lock
	for _, r := range m.rules[1:] {
		m.lock.Extend(&r.meter.Lock)
	}

	// Follow the sources before reading their settings, so that no Set is missed.
	m.settingsMu.Lock()
	defer m.settingsMu.Unlock()
	for i, src := range sources {
		src.meter.Lock.Lock()
		src.meter.Follow(&m.rules[i].follower)
		src.meter.Unlock()
	}
	m.configure(0, specsOf(sources))
	return m
}

// policy returns the member's rules as a chain, each in its source's unit.
//
// A source only supplies settings, and jobs never meet it, unless it is a Tracker. A Tracker goes
// on learning from the API's answers in this process, so it stays in the chain. It comes before
// its remote rule because it may move the end of a pause, which that rule then reports.
func (m *member) policy() admit.Policy {
	chain := new(admit.Group)
	for i, src := range m.sources {
		group := &admit.Group{Unit: src.unit}
		if src.meter.Kind.Tracks {
			group.Members = append(group.Members, src.meter)
		}
		group.Members = append(group.Members, m.rules[i].meter)
		chain.Members = append(chain.Members, group)
	}
	return chain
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
