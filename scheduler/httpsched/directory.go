package httpsched

import (
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// cacheSize is how many entries each of a transport's caches keeps. It bounds the memory of
// a client, such as a crawler, that meets new hosts and routes without end.
const cacheSize = 8192

// directory knows which requests draw on which quota, and keeps each request queued in the
// right bucket. What a quota has spent is kept in the scheduler and not here, so an entry that
// drops out of a cache costs at most a probe.
type directory struct {
	targets *targets
	maxWait time.Duration
	hasher  hasher

	// mu guards the fields below, and everything that can be reached from them.
	//
	// The scheduler is called with mu held, and never calls the directory back. Such a call may
	// build a bucket's policy. It never runs the user's WithPolicyPerKey function, because a
	// request is moved only within an account whose policy already exists.
	mu       sync.Mutex
	serial   uint64 // tells apart the scopes of single requests
	hosts    *simplelru.LRU[string, *host]
	accounts *simplelru.LRU[accountKey, *account]
	scopes   *simplelru.LRU[scopeKey, *scope]          // keeps scopes that have no request under way
	buckets  *simplelru.LRU[bucketKey, []*bucket]      // those that a route's counts may match
	vendors  *simplelru.LRU[groupKey, *vendors.Vendor] // a nil value means that there is no vendor
	shared   *sharedDirectory                          // nil outside a fleet
}

type accountKey struct {
	owner       identity
	vendorQuota string // the name of a quota from the vendor's rules, or ""
}

type scopeKey struct {
	parent *scope
	hash   uint64
}

func newDirectory(c *config) *directory {
	return &directory{
		targets:  newTargets(c),
		maxWait:  c.maxWait,
		hasher:   hasher{stable: c.fleet != nil},
		hosts:    newCache[string, *host](),
		accounts: newCache[accountKey, *account](),
		scopes:   newCache[scopeKey, *scope](),
		buckets:  newCache[bucketKey, []*bucket](),
		vendors:  newCache[groupKey, *vendors.Vendor](),
		shared:   newSharedDirectory(c.fleet),
	}
}

// newCache returns a cache that its owner must guard with a lock.
func newCache[K comparable, V any]() *simplelru.LRU[K, V] {
	cache, _ := simplelru.NewLRU[K, V](cacheSize, nil) // it fails only for a size of 0
	return cache
}

// enter registers a request, and points r.movable at the bucket where it should wait.
func (d *directory) enter(r *requestState, c requester) {
	r.began = time.Now()

	d.mu.Lock()
	defer d.mu.Unlock()
	account := d.accountOfLocked(r, c)
	d.findScopesLocked(r, account)
	r.expectedLatency = r.route.latency.upperEstimate()
	if r.signature.Life > 0 {
		r.sendBy = account.host.clock.sendBy(r.signature, r.began)
	}

	target := r.userTarget
	if target == nil {
		d.probeLocked(account, r.route, r.began)
		target = d.targets.at(r.address())
	}
	r.movable = scheduler.NewMovable(target)
	r.movable.Estimate(r.plan.Costs...)
	r.url.markBusy(&r.own) // only now that it has a movable, since busy requests may be moved
	r.failIfClosed(r.began)
}

// record takes in the outcome of an attempt, and says whether to try again. It moves the
// request to the bucket that the outcome concerns before it passes the report to the policies,
// so that the right tracker learns from it.
func (d *directory) record(r *requestState, o *outcome, reservation *scheduler.Reservation) retryDecision {
	d.mu.Lock()
	defer d.mu.Unlock()
	r.account.host.clock.observe(o)
	d.recogniseVendorLocked(r, o)
	r.amendByVendor(o)
	r.detectForbidden(o)
	if r.poolState != nil {
		r.poolState.pool.judgeCredentialLocked(r, o) // first, since the report may let the next request start
	}
	if o.isolatedByServer() {
		o.report.Isolated = true
		reservation.Observe(o.report)
		return d.decideIsolatedRetryLocked(r, o)
	}

	if !r.hasUserTarget() {
		d.assignRouteLocked(r, o)
		d.concludeProbeLocked(r, o)
	}
	switch {
	case !o.good():
		d.blameLocked(r, o)
	case !o.cached:
		d.noteServedLocked(r, o)
	}

	if r.poolState != nil {
		r.poolState.pool.noteBucketsLocked(r)
	}

	report := o.report
	if r.unheld() && !r.hasUserTarget() {
		// An abandoned bucket has no tracker. The account's tracker would take the report in
		// its stead and hold back the other buckets, so it is told only of an isolated outcome.
		report = quota.Report{Throttled: report.Throttled, Unavailable: report.Unavailable, Isolated: true}
	}
	o.pause = reservation.Observe(report)

	if d.shared != nil && !r.hasUserTarget() {
		d.publishLocked(r, o)
	}
	d.probeWaitingLocked(r.account, o.received)
	if o.good() {
		return noRetry
	}
	return d.decideRetryLocked(r, o)
}

// leave forgets a request that has entered.
func (d *directory) leave(r *requestState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leaveScopesLocked(r)
}

// accountOfLocked gives a request its plan, and returns the account that the plan puts it in.
func (d *directory) accountOfLocked(r *requestState, c requester) *account {
	d.planLocked(r)
	return d.plannedAccountLocked(r, c)
}

// plannedAccountLocked is accountOfLocked for a request that has its plan.
func (d *directory) plannedAccountLocked(r *requestState, c requester) *account {
	if kind := r.plan.Kind; kind != nil && kind.Partition != "" {
		c.partition = kind.Partition
		c.fastID = c.identity(fastHash)
	}
	return d.accountLocked(c.fastID, r.plan.Quota, c.label)
}

// accountLocked finds or makes an account. label is slow, so it is called only for a new one.
func (d *directory) accountLocked(owner identity, vendorQuota string, label func() string) *account {
	if a, known := d.accounts.Get(accountKey{owner, vendorQuota}); known {
		return a
	}
	owner.name = strings.Clone(owner.name) // it is a part of the URL, and would keep all of that alive
	h, known := d.hosts.Get(owner.name)
	if !known {
		h = new(host)
		d.hosts.Add(owner.name, h)
	}
	a := &account{host: h, owner: owner, label: strings.Clone(label()), singleQuota: vendorQuota != ""}
	a.all.bucket = &bucket{key: defaultKey}
	if a.singleQuota {
		a.all.bucket = newNamedBucket(vendorQuota)
	}
	if d.shared != nil {
		a.shared = d.shared.newAccount(a.label, vendorQuota)
		d.shared.buckets.Add(sharedBucketKey{a, bucketID(a.all.bucket.key)}, a.all.bucket)
	}
	d.accounts.Add(accountKey{owner, vendorQuota}, a)
	return a
}

// findScopesLocked gives a request its scopes in an account, and marks all but its own as
// busy. The caller must mark that one.
func (d *directory) findScopesLocked(r *requestState, a *account) {
	d.serial++
	a.concurrent = a.concurrent || len(a.all.busy) > 0
	a.notePlan(&r.plan)
	if r.poolState != nil {
		a.pool = r.poolState.pool
	}
	r.account = a
	r.group = d.childScopeLocked(&a.all, r.hashes.group)
	r.route = d.childScopeLocked(r.group, r.hashes.route)
	r.url = d.childScopeLocked(r.route, r.hashes.url)
	r.own = scope{parent: r.url, hash: d.serial, request: r}
	if d.shared != nil && !r.hasUserTarget() {
		d.followFleetLocked(r)
	}
}

// childScopeLocked finds or makes a scope within parent, and marks it as busy.
func (d *directory) childScopeLocked(parent *scope, hash uint64) *scope {
	if child := parent.busy[hash]; child != nil {
		return child
	}
	child, known := d.scopes.Get(scopeKey{parent, hash})
	if !known {
		child = &scope{parent: parent, hash: hash}
	}
	parent.markBusy(child)
	return child
}

// leaveScopesLocked takes a request out of its scopes, and puts those that are now idle in the
// cache. A URL is cached only if something is known against it, or the many URLs of a batch
// would push out all the routes.
func (d *directory) leaveScopesLocked(r *requestState) {
	for s := &r.own; s.parent != nil && len(s.busy) == 0; s = s.parent {
		delete(s.parent.busy, s.hash)
		ordinaryURL := s == r.url && s.bucket == nil && s.streak.count == 0
		if ordinaryURL {
			d.scopes.Remove(scopeKey{s.parent, s.hash})
		} else if s != &r.own {
			d.scopes.Add(scopeKey{s.parent, s.hash}, s)
		}
	}
}

// setBucketLocked gives a scope a bucket, ends its quarantine, and moves its requests. With a
// nil bucket, the scope goes back to using its parent's.
func (d *directory) setBucketLocked(s *scope, b *bucket) {
	before := s.currentBucket()
	s.bucket = b
	s.quarantined = false
	if s.currentBucket() != before {
		d.moveLocked(s.requests())
	}
}

// moveLocked takes requests to where they now belong in the scheduler. One that is there already
// keeps its place. Those with the same destination move in one call, which keeps them in order.
func (d *directory) moveLocked(requests []*requestState) {
	moves := map[address][]*scheduler.Movable{}
	var lanes []*lane
	for _, r := range requests {
		switch {
		case r.isStandIn():
			lanes = append(lanes, r.poolState.lane)
		case !r.hasUserTarget():
			to := r.address()
			moves[to] = append(moves[to], r.movable)
		}
	}
	updateLanesLocked(lanes...)
	for to, movables := range moves {
		scheduler.Move(d.targets.at(to), movables...)
	}
}

// after calls f, with the directory locked, when a time has passed.
func (d *directory) after(wait time.Duration, f func()) {
	time.AfterFunc(wait, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		f()
	})
}
