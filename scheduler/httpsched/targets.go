package httpsched

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// targets is a transport's part of the scheduler's tree. These are its levels, from the top:
//
//	http       the cap on all unanswered requests
//	  host     for each account: its cap, WithLimits and WithLimitsIn, global pauses, WithPolicyPerKey
//	  bucket   for each bucket: its tracker
//	  route    if the request matches a pattern: the policies of WithRoute
//	  limit    for each of the vendor's limits that applies: one more level
//
// The requests of a pool wait outside any account, at http/pool/HOST/queue, and are charged at those levels when they start.
//
// Statistics and saved state know the levels by these names, so they must not change.
//
// A vendor's limit belongs to the whole account. It sits at the bottom all the same, so that
// when it is spent it holds back only the requests that it applies to. Its nodes under all the
// account's buckets have the same policy value.
type targets struct {
	root         *scheduler.Endpoint
	vendorLimits *vendorLimits

	// These are the levels at which requests queue, indexed by how many vendor's limits apply.
	withoutPattern, withPattern []*scheduler.Nested
}

// address says at which target a request queues. It can be a map's key.
type address struct {
	account  string // its label
	bucket   string // its key
	resource resource
	pattern  *pattern      // may be nil
	kind     *vendors.Kind // may be nil
}

// untrackedKey is the key of a bucket with no tracker. The requests of abandoned buckets queue there.
const untrackedKey = "unheld"

func newTargets(c *config) *targets {
	var root *scheduler.Endpoint
	if c.parent == nil {
		root = scheduler.New().Endpoint("http", newUnansweredCap(maxUnanswered))
	} else {
		root = c.parent.Endpoint("http").NextEndpoint(newUnansweredCap(maxUnanswered))
	}
	// Saved state finds a policy by where it is in the tree. Each pattern's policy also gets an
	// endpoint here, so that it is found whichever credential is the first to use it.
	for text, p := range c.patterns.byText {
		root.Endpoint("route").Endpoint(text, p.policy)
	}

	buckets := root.PerKey("host", c.accountPolicy).PerKey("bucket", func(keys []string) (policy.Policy, error) {
		return c.bucketPolicy(keys[0], keys[1]), nil
	})
	routes := buckets.PerKey("route", func(keys []string) (policy.Policy, error) {
		return c.patterns.byText[keys[2]].policy, nil
	})
	limits := newVendorLimits(c, root)
	return &targets{
		root:           root,
		vendorLimits:   limits,
		withoutPattern: limits.levelsUnder(buckets),
		withPattern:    limits.levelsUnder(routes),
	}
}

// at returns the target that has an address.
func (t *targets) at(a address) scheduler.Target {
	bucket := a.bucket
	if a.resource != (resource{}) {
		// A webhook's token is a secret, so the resource is hashed.
		bucket = fmt.Sprintf("%s%s%016x", bucket, hashMark, stableHash(a.resource[0]+"/"+a.resource[1]))
	}
	const usualMaxKeys = 3 + vendors.MaxLimits // account, bucket, pattern, limits
	keys := append(make([]string, 0, usualMaxKeys), a.account, bucket)
	levels := t.withoutPattern
	if a.pattern != nil {
		keys = append(keys, a.pattern.text)
		levels = t.withPattern
	}
	if a.kind == nil {
		return levels[0].For(keys...)
	}
	keys = t.vendorLimits.appendKeys(keys, a.account, a.kind)
	return levels[len(a.kind.Limits)].For(keys...)
}

// accountPolicy makes the policy for all of an account's buckets together. Its tracker keeps the
// documented limits, and learns the pace of a global limit, which no one bucket's tracker can see.
func (c *config) accountPolicy(label string) (policy.Policy, error) {
	unanswered := &unansweredCap{capacity: maxUnansweredPerAccount, onTrial: c.trials.testFor(label)}
	ours := policy.Chain(policy.Boundary(), unanswered.policy(), c.newTracker(), newSavedPause())
	if c.fleet != nil {
		ours = policy.Chain(ours, c.fleet.shareAccount(label, c.documented))
	}
	if len(c.unitLimits) > 0 {
		ours = policy.Chain(ours, c.fleet.share(c.unitPolicy(), "units", label))
	}
	if c.policyPerKey == nil {
		return ours, nil
	}
	users, err := c.policyPerKey(nameInLabel(label))
	if err != nil || users == nil {
		return ours, err
	}
	return policy.Chain(ours, users), nil
}

// unitPolicy makes the windows of WithLimitsIn, for one account.
func (c *config) unitPolicy() policy.Policy {
	var units []policy.Policy
	for _, l := range c.unitLimits {
		units = append(units, policy.InUnit(l.unit, newWindows(l.limits)))
	}
	return policy.Chain(units...)
}

// bucketPolicy makes the tracker of an account's bucket, which a fleet shares if it can.
func (c *config) bucketPolicy(label, key string) policy.Policy {
	if key == untrackedKey {
		return nil
	}
	tracker := c.newTracker()
	for _, set := range c.trackerSettings {
		_ = set(tracker) // trackerOption has shown that it succeeds
	}
	if strings.HasPrefix(key, localPrefix) {
		return tracker
	}
	return c.fleet.share(tracker, "bucket", label, bucketID(key))
}

// newTracker makes a tracker that knows the documented limits. A bucket's needs them too, since
// they fill in what the headers leave out.
func (c *config) newTracker() *policy.Tracker {
	tracker := policy.NewTracker(c.documented...)
	_ = tracker.SetMargin(marginFor(c.documented)) // it fails only for a negative margin
	return tracker
}

// marginFor returns how long a request is assumed to take to reach the server, once it has been
// written. When responses are slow, the whole margin is added to each window. So it is at most a
// quarter of the shortest window, which bounds the quota that is lost to it.
func marginFor(limits []quota.Limit) time.Duration {
	margin := shortWait
	for _, limit := range limits {
		if limit.Per > 0 {
			margin = min(margin, limit.Per/4)
		}
	}
	return margin
}

// newWindows returns a policy that keeps limits, with the margin that suits them.
func newWindows(limits []quota.Limit) *policy.Windows {
	windows := policy.NewWindows(limits...)
	_ = windows.SetMargin(marginFor(limits)) // it fails only for a negative margin
	return windows
}
