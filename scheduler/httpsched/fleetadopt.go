package httpsched

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/scheduler/httpsched/internal/sharedmap"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// This file takes in what the other members of a fleet have published.

// pollInterval is how often an account's entries are read while it has requests under way.
// Entries are otherwise read only when a request enters, so a backlog that nothing new joins
// would go on waiting in a bucket that the fleet knows to be the wrong one.
const pollInterval = 2 * time.Second

// readFleet fetches the entries that a request needs before it enters. The vendor comes first,
// since its rules decide the account. The directory is not locked while Redis is called.
func (d *directory) readFleet(ctx context.Context, r *requestState, c requester) {
	d.readVendors(ctx, r)
	d.mu.Lock()
	entries := d.accountOfLocked(r, c).shared.entries
	d.mu.Unlock()
	entries.Refresh(ctx)
}

// readFleet brings a new lane up to date with the entries of all its accounts, which are polled from then on. The lane's
// first request does the reading, and any others wait for it.
func (l *lane) readFleet(ctx context.Context) {
	d := l.pool.directory
	d.mu.Lock()
	begun := l.fleetRead != nil
	if !begun {
		l.fleetRead = make(chan struct{})
	}
	d.mu.Unlock()
	if begun {
		select {
		case <-l.fleetRead:
		case <-ctx.Done():
		}
		return
	}

	defer close(l.fleetRead)
	var reads sync.WaitGroup
	for _, s := range l.standIns {
		reads.Go(func() { s.account.shared.entries.Refresh(ctx) })
	}
	reads.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, s := range l.standIns {
		d.followFleetLocked(s)
	}
	updateLanesLocked(l)
}

// readVendors finds out what the fleet knows of a request's vendor.
func (d *directory) readVendors(ctx context.Context, r *requestState) {
	if vendorMap := d.vendorMapToRead(r); vendorMap != nil {
		vendorMap.Refresh(ctx)
		d.adoptVendors(r, vendorMap)
	}
}

// vendorMapToRead returns the map that may name a request's vendor, or nil if there is no need to ask.
func (d *directory) vendorMapToRead(r *requestState) *sharedmap.Map {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, confirmed := d.vendorLocked(r); confirmed || vendors.Expect(&r.summary) != nil {
		return nil
	}
	return d.shared.vendorMapOf(r)
}

// adoptVendors takes the fleet's word for the vendors of a request's group and host, where this
// member has not found out for itself.
func (d *directory) adoptVendors(r *requestState, vendorMap *sharedmap.Map) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, key := range [...]groupKey{r.groupKey(), r.hostKey()} {
		entry, _ := vendorMap.Get(vendorField(key))
		if vendor := vendors.Named(entry.Value); vendor != nil && !d.vendors.Contains(key) {
			d.vendors.Add(key, vendor)
		}
	}
}

// followFleetLocked puts the scopes of a request that is entering where the fleet has them,
// and makes sure that its account is polled.
func (d *directory) followFleetLocked(r *requestState) {
	a := r.account
	d.adoptChangesLocked(a)
	for _, s := range [...]*scope{&a.all, r.group, r.route, r.url} {
		d.adoptScopeLocked(a, s)
	}
	if !a.shared.polling {
		a.shared.polling = true
		time.AfterFunc(pollInterval, func() { d.poll(a) })
	}
}

// poll reads and adopts an account's entries. It repeats until the account has no request under way.
func (d *directory) poll(a *account) {
	d.mu.Lock()
	busy := len(a.all.busy) > 0
	a.shared.polling = busy
	d.mu.Unlock()
	if !busy {
		return
	}
	a.shared.entries.Refresh(context.Background())

	d.mu.Lock()
	defer d.mu.Unlock()
	changed := d.adoptChangesLocked(a)
	if changed {
		d.probeWaitingLocked(a, time.Now())
	}
	time.AfterFunc(pollInterval, func() { d.poll(a) })
}

// adoptChangesLocked applies an account's entries, if they have changed since the last time, to
// its buckets and to its busy scopes. An idle scope catches up when a request enters it.
func (d *directory) adoptChangesLocked(a *account) (changed bool) {
	version := a.shared.entries.Version()
	if version == a.shared.version {
		return false
	}
	a.shared.version = version
	for s := range a.shared.quarantined {
		d.adoptScopeLocked(a, s) // its entry may have gone, and then the loop below would miss it
	}
	for field, entry := range a.shared.entries.All() {
		_, id, _ := strings.Cut(field, " ")
		if strings.HasPrefix(field, sampleField) {
			d.adoptSampleLocked(a, id, entry)
		} else if s := a.busyScope(id); s != nil {
			d.adoptScopeLocked(a, s)
		}
	}
	return true
}

// adoptSampleLocked gives a bucket another member's sample, if that is newer than its own.
func (d *directory) adoptSampleLocked(a *account, id string, entry sharedmap.Entry) {
	shared, ok := decode[sharedSample](entry.Value)
	if !ok || !validBucketID.MatchString(id) {
		return
	}
	b := d.bucketByIDLocked(a, id)
	if b.sample == nil {
		d.addCandidateLocked(bucketKey{account: a, limitsHash: shared.LimitsHash}, b)
	}
	if b.sample == nil || entry.Written.After(b.sample.received) {
		b.sample = shared.sample(entry.Written)
	}
}

// adoptScopeLocked keeps a scope in quarantine for as long as the fleet does, and otherwise
// gives it the fleet's assignment.
func (d *directory) adoptScopeLocked(a *account, s *scope) {
	id := s.id()
	if entry, found := a.shared.entries.Get(quarantineField + id); found && s.parent != nil {
		d.adoptQuarantineLocked(a, s, entry.Value)
		return
	}
	if a.shared.quarantined[s] {
		delete(a.shared.quarantined, s)
		if s.quarantined && s.streak.count == 0 { // if it has had setbacks here too, it stays until it is served
			d.setBucketLocked(s, nil)
			s.syncedEntry = 0
		}
	}
	// An entry is adopted only once, so that it does not undo what this member has since found out.
	entry, found := a.shared.entries.Get(assignmentField + id)
	if found && fastHash(entry.Value) != s.syncedEntry && !s.quarantined {
		s.syncedEntry = fastHash(entry.Value)
		d.adoptAssignmentLocked(a, s, entry.Value)
	}
}

// adoptQuarantineLocked quarantines a scope in the bucket that has an id.
func (d *directory) adoptQuarantineLocked(a *account, s *scope, id string) {
	alreadyThere := s.quarantined && s.bucket.key == id
	if alreadyThere || !validBucketID.MatchString(id) {
		return
	}
	a.probes.end(s)
	d.setBucketLocked(s, d.bucketByIDLocked(a, id))
	s.quarantined = true
	a.shared.quarantined[s] = true
}

// adoptAssignmentLocked moves a scope as an encoded assignment says.
func (d *directory) adoptAssignmentLocked(a *account, s *scope, text string) {
	assigned, ok := decode[assignment](text)
	if !ok || !validBucketID.MatchString(assigned.Bucket) {
		return
	}
	b := d.bucketByIDLocked(a, assigned.Bucket)
	b.perResource = b.perResource || assigned.PerResource
	s.counted = s.counted || assigned.Counted
	s.confirmed = assigned.Confirmed
	a.probes.end(s) // another member has found out what a probe would
	d.setBucketLocked(s, b)
}
