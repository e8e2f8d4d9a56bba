package scheduler

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/jobctx"
	"github.com/sluice/sluice/internal/replan"
)

// rebuild is one key's part in a call of Rebuild. The scheduler's lock guards it.
type rebuild struct {
	key       string
	built     *node // has the new policy, and is in no tree; nil unless the builder has succeeded
	concluded bool  // whether the call has applied or discarded it
}

// maxOverlappingRebuilds is how many calls of Rebuild may be under way for one key. A builder that always rebuilds
// its own key reaches it long before the stack overflows.
const maxOverlappingRebuilds = 1000

var errRebuildLoop = fmt.Errorf("%d calls of Rebuild are under way for one key: does its builder always call Rebuild?", maxOverlappingRebuilds)

// Rebuild runs the builder again for these keys, or for all if none is named, so that a changed policy applies at once.
// It skips a key that is not live, since that one's next job builds it anyway.
//
// A key keeps what it has spent, its pause and what its Tracker has learned. Waiting jobs keep their order and go by
// the new policy. Running jobs go on, and count against it. A policy value that is attached elsewhere too keeps its
// own count: it neither gives spends to the key's new policy nor receives those of the old one.
//
// The builders run one by one on the caller's goroutine, outside every lock, and their policies apply when the last has
// returned. A key whose builder fails or panics keeps its old policy, and Rebuild returns the errors of all such keys.
// If two calls of a key's builder overlap, the one that began later wins. After Close, Rebuild returns [ErrClosed].
//
// A builder may call Rebuild. To end an endless recursion, Rebuild returns an error once 1,000 calls are under way for
// one key, and until the first of them has returned.
func (k *Keyed) Rebuild(keys ...string) (err error) {
	call := rebuildCall{k: k, walk: treeWalk{s: k.s}}
	// This is deferred so that it happens even if a builder calls runtime.Goexit.
	defer func() {
		call.apply()
		err = errors.Join(call.errs...)
	}()
	call.build(keys)
	return nil
}

// rebuildCall is one call of Rebuild.
type rebuildCall struct {
	k        *Keyed
	walk     treeWalk
	rebuilds []*rebuild
	errs     []error
}

// build runs the builders, and applies nothing. Only when all have run is it known whether two keys were given the
// same policy value, which must then receive the spends of neither.
func (c *rebuildCall) build(keys []string) {
	if len(keys) == 0 {
		keys = c.liveKeys()
	} else {
		keys = withoutRepeats(keys)
	}
	seen := map[*admit.Meter]bool{}
	for _, key := range keys {
		r, goOn := c.begin(key)
		if !goOn {
			break
		}
		if r == nil {
			continue
		}
		built, err := c.k.runBuilder([]string{key})
		if err != nil {
			c.errs = append(c.errs, c.k.buildError(err))
			built = nil
		}
		c.end(r, built, seen)
	}
}

func withoutRepeats(keys []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// liveKeys returns the keys that are in the tree, or are being built for the first time.
func (c *rebuildCall) liveKeys() []string {
	s, set := c.k.s, &c.k.node
	var keys []string
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	// These go first, so that a key which joins the tree meanwhile is not missed.
	for key := range set.ensureChildrenLocked().building.All {
		keys = append(keys, key)
		c.walk.stepLocked()
	}
	for n := range c.walk.childrenLocked(set) {
		keys = append(keys, n.name)
	}
	c.walk.unlocked(func() { keys = withoutRepeats(keys) })
	return keys
}

// begin notes that a key's builder is about to run. r is nil if the key is to be skipped, and goOn is false if all the
// rest are too.
func (c *rebuildCall) begin(key string) (r *rebuild, goOn bool) {
	k := c.k
	k.s.lock.Lock()
	defer k.s.lock.UnlockOrCrash()
	others := k.rebuilding.Get(key)
	if len(others) >= maxOverlappingRebuilds {
		k.loopStart = others[0]
	}
	// Every key is refused until the loop has unwound. Otherwise each of its calls would start another loop at its next key.
	if k.loopStart != nil && !k.loopStart.concluded {
		c.errs = append(c.errs, k.buildError(errRebuildLoop))
		return nil, false
	}
	k.loopStart = nil
	isLive := k.node.childLocked(key) != nil || k.node.ensureChildrenLocked().building.Get(key) != nil
	if isLive {
		r = &rebuild{key: strings.Clone(key)}
		k.rebuilding.Set(r.key, append(others, r))
		c.rebuilds = append(c.rebuilds, r)
	}
	return r, k.s.state != closed
}

// end notes what a key's builder has made. seen has the meters of the call's earlier keys.
func (c *rebuildCall) end(r *rebuild, built *node, seen map[*admit.Meter]bool) {
	c.k.s.lock.Lock()
	defer c.k.s.lock.UnlockOrCrash()
	r.built = built
	if built == nil {
		return
	}
	for _, l := range built.Links() {
		if seen[l.Meter] {
			l.Meter.MarkShared()
		}
		seen[l.Meter] = true
	}
}

// keysPerLock is how many keys get their new policies each time that the lock is taken. A key takes several
// times as long as a step of a treeWalk.
const keysPerLock = stepsPerHold / 4

// apply gives the keys the policies that have been built.
func (c *rebuildCall) apply() {
	s := c.k.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	for some := range slices.Chunk(c.rebuilds, keysPerLock) {
		c.applyLocked(some)
		s.workers.Dispatch()
		c.walk.unlocked(runtime.Gosched)
	}
	if s.state == closed {
		c.errs = append(c.errs, ErrClosed)
	}
}

// applyLocked applies some rebuilds without releasing the lock.
func (c *rebuildCall) applyLocked(rebuilds []*rebuild) {
	k := c.k
	replacements := map[*node]*node{}
	var keys []*node
	for _, r := range rebuilds {
		if !k.concludeLocked(r) || k.s.state == closed {
			continue
		}
		if n := k.node.childLocked(r.key); n != nil {
			replacements[n] = r.built
			keys = append(keys, n)
		} else if first := k.node.children.building.Get(r.key); first != nil {
			first.newer = r.built
		}
	}
	attemptsByKey := k.attemptsLocked(keys)
	for _, n := range keys {
		if err := n.replacePolicyLocked(replacements[n], attemptsByKey[&n.Stage]); err != nil {
			c.errs = append(c.errs, k.buildError(err))
		}
	}
	// This comes last because it may fail jobs and so start others, whose attempts are not in attemptsByKey.
	for _, n := range keys {
		k.s.queues.Replanned(&n.Node, k.s.lock.Now())
	}
}

// concludeLocked takes a rebuild off the key's list, and reports whether its policy is to apply. If so, those that
// began earlier never will.
func (k *Keyed) concludeLocked(r *rebuild) (applies bool) {
	r.concluded = true
	list := k.rebuilding.Get(r.key)
	i := slices.Index(list, r)
	switch {
	case i < 0:
		return false
	case r.built == nil:
		list = slices.Delete(list, i, i+1)
	default:
		list = list[i+1:]
	}
	if len(list) == 0 {
		k.rebuilding.Delete(r.key)
	} else {
		k.rebuilding.Set(r.key, list)
	}
	return r.built != nil
}

// attemptsLocked returns the attempts that have been charged at or below each of some keys, by the key's stage.
// A node does not list its attempts, since every job would pay for that.
func (k *Keyed) attemptsLocked(keys []*node) map[*admit.Stage][]*attempt {
	found := map[*admit.Stage][]*attempt{}
	var missing int32
	for _, n := range keys {
		if n.running > 0 {
			found[&n.Stage] = make([]*attempt, 0, n.running)
			missing += n.running
		}
	}
	for _, a := range k.s.running.allLocked() {
		if missing == 0 {
			break
		}
		stage := a.permit.Stage()
		for stage != nil && stage.Parent != &k.node.Stage {
			stage = stage.Parent
		}
		if attempts, wanted := found[stage]; wanted {
			found[stage] = append(attempts, a)
			missing--
		}
	}
	return found
}

// replacePolicyLocked gives a key the policy of another node.
func (n *node) replacePolicyLocked(replacement *node, running []*attempt) error {
	s := n.s
	change := replan.Change{Stage: &n.Stage, Replacement: &replacement.Stage, Below: n.appendStagesBelowLocked(nil)}
	waiting := n.Jobs()
	for _, j := range waiting {
		if party := j.partyLocked(); party != nil {
			change.Queued = append(change.Queued, party)
		}
	}
	for _, a := range running {
		work := replan.Work{Permit: &a.permit, Party: a.job.partyLocked(), PartOf: a.job.parentStageLocked()}
		change.Running = append(change.Running, work)
	}
	wasShared := n.sharesPolicyLocked()
	if err := change.Apply(s.lock.Now()); err != nil {
		return err
	}
	if n.eviction.IsSet() { // it may be set for when the old policy would have recovered
		s.alarms.Clear(n)
		n.planEvictionLocked()
	}
	// A request that a running job has queued lists that job's meters in Slotless, and the list is now stale.
	// With a shared policy, the list matters wherever the request waits, and not only under this key.
	madeRequests := slices.ContainsFunc(running, func(a *attempt) bool { return a.admissionUsed })
	if madeRequests && (wasShared || n.sharesPolicyLocked()) {
		waiting = s.root.node.Jobs()
	}
	for _, j := range waiting {
		if t := j.queuedTicketLocked(); t != nil && t.options.SharesPlace {
			t.followParentLocked()
			s.queues.Requeue(j)
		}
	}
	return nil
}

// sharesPolicyLocked reports whether n has a policy value that is attached elsewhere too.
func (n *node) sharesPolicyLocked() bool {
	return slices.ContainsFunc(n.Links(), func(l admit.Link) bool { return l.Meter.Shared() })
}

// appendStagesBelowLocked appends the stages below n, each after its parent.
func (n *node) appendStagesBelowLocked(stages []*admit.Stage) []*admit.Stage {
	if n.children == nil {
		return stages
	}
	for _, child := range n.children.byName.All {
		stages = child.appendStagesBelowLocked(append(stages, &child.Stage))
	}
	return stages
}

// parentStageLocked returns the stage of the running job that a ticket is a part of, or nil.
func (j *job) parentStageLocked() *admit.Stage {
	if j.task != nil || !j.options.SharesPlace {
		return nil
	}
	for parent := range jobctx.Unfinished[*job](&j.ctx) {
		if parent != j && parent.node.s == j.node.s && parent.phase == running {
			return parent.attemptLocked().permit.Stage()
		}
	}
	return nil
}

// queuedTicketLocked returns the ticket that a queued job belongs to, or nil. A ticket listens to its own job.
func (j *job) queuedTicketLocked() *ticket {
	if o := j.outcome.Load(); o != nil {
		for _, l := range o.listeners {
			if t, ok := l.(*ticket); ok {
				return t
			}
		}
	}
	return nil
}

// followParentLocked has a ticket that is part of a running job share the slots that this job has now, and ranks it by those.
func (t *ticket) followParentLocked() {
	if stage := t.job.parentStageLocked(); stage != nil {
		t.shareSlotsOn(stage)
	}
	t.options.Rank = t.urgency().RankAt(&t.job.node.Stage)
}

// shareSlotsOn has the ticket take no slots on the path from a stage, instead of on any path that it had before.
func (t *ticket) shareSlotsOn(stage *admit.Stage) {
	t.options.Slotless = t.options.Slotless[:0]
	for link := range stage.Path {
		t.options.Slotless = append(t.options.Slotless, link.Meter)
	}
}
