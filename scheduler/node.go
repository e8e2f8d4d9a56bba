package scheduler

import (
	"iter"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/lend"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// node is a target's place in the tree. Its size decides what an idle key costs.
type node struct {
	fairq.Node[*job] // its policies and its queue

	// These never change, and may be read without the lock.
	s         *Scheduler
	parent    *node
	name      string
	kind      nodeKind
	transient bool // it is a key or lies under one, and so is dropped when idle

	usedSinceAlarm bool
	eviction       alarm.Alarm
	children       *children // nil until it has one

	// These counts include the nodes below.
	pins    int32 // the jobs that have no result yet, and the keys being built
	running int32
	totals  totals
}

type nodeKind uint8

const (
	endpointNode nodeKind = iota
	setNode               // the parent of one PerKey's keys
	keyNode
)

// totals counts what has happened at a node, for Stats.
type totals struct{ succeeded, failed, retried, refused uint64 }

func (t *totals) add(more totals) {
	t.succeeded += more.succeeded
	t.failed += more.failed
	t.retried += more.retried
	t.refused += more.refused
}

type children struct {
	byName   list.Map[string, *node]
	building list.Map[string, *keyBuild] // the keys whose builder is running
	gates    lend.Family                 // of the keys

	pool   *pool         // if the node is a pool's, or a batcher's on a pool
	record *fairq.Record // if it has been a candidate of a Choice
	kept   int           // how many need the node to stay in the tree, though they have no job at it
}

// isBatchers reports whether n is the set of a target's batchers.
func (n *node) isBatchers() bool { return n.kind == setNode && n.name == batchersName }

// path yields n and the nodes above it.
func (n *node) path(yield func(*node) bool) {
	for n != nil && yield(n) {
		n = n.parent
	}
}

// names returns the names and keys that lead from the root to n.
func (n *node) names() (names []string) {
	for ; n.parent != nil; n = n.parent {
		names = append(names, n.name)
	}
	slices.Reverse(names)
	return names
}

// childLocked returns the child of that name, or nil.
func (n *node) childLocked(name string) *node {
	if n.children == nil {
		return nil
	}
	return n.children.byName.Get(name)
}

func (n *node) ensureChildrenLocked() *children {
	if n.children == nil {
		n.children = new(children)
	}
	return n.children
}

// prepare readies a new node to go under n. That joins the policy's lock to the scheduler's, so the
// lock must not be held, unless p is nil.
func (n *node) prepare(child *node, name string, kind nodeKind, p admit.Policy) error {
	child.s = n.s
	child.parent = n
	child.name = name
	child.kind = kind
	child.transient = n.transient || kind == keyNode
	return child.Attach(&n.s.lock, &n.Node, p)
}

// adoptLocked puts a prepared node into the tree.
func (n *node) adoptLocked(child *node) {
	n.ensureChildrenLocked().byName.Set(child.name, child)
	child.Enter()
	n.s.restored.applyToNewLocked(child)
}

// bareKeyLocked returns a key with no policy, in a set of the scheduler's own under n. It makes either if that is
// missing. Both are dropped when idle.
func (n *node) bareKeyLocked(setName, name string) *node {
	set := n.childLocked(setName)
	if set == nil {
		set = new(node)
		n.addSetLocked(set, setName)
		set.transient = true
	}
	key := set.childLocked(name)
	if key == nil {
		key = new(node)
		// The clone keeps a name that was cut from a large string from holding all of it. Only a policy can make prepare fail.
		_ = set.prepare(key, strings.Clone(name), keyNode, nil)
		set.adoptLocked(key)
		key.planEvictionLocked() // a job may give up while it waits for room, and never pin it
	}
	return key
}

// pinLocked keeps n and the nodes above it in the tree, and the scheduler from being idle.
func (n *node) pinLocked() {
	for above := range n.path {
		above.pins++
	}
}

func (n *node) unpinLocked() {
	for above := range n.path {
		above.pins--
		if above.pins == 0 && above.transient {
			above.planEvictionLocked()
		}
	}
	if s := n.s; s.idle != nil && s.root.node.pins == 0 {
		close(s.idle)
		s.idle = nil
	}
}

// keepLocked keeps n in the tree until releaseLocked, without counting as a job.
func (n *node) keepLocked() { n.ensureChildrenLocked().kept++ }

func (n *node) releaseLocked() {
	n.children.kept--
	if n.transient && n.pins == 0 {
		n.planEvictionLocked()
	}
}

// leastIdleTime is how long an idle key is kept at least, so that a busy one is not rebuilt between
// its jobs.
const leastIdleTime = time.Second

// planEvictionLocked is called when a transient node becomes idle. An alarm that is already set is
// left as it is, since moving it for each job would be costly.
func (n *node) planEvictionLocked() {
	s := n.s
	n.usedSinceAlarm = n.eviction.IsSet()
	if !n.eviction.IsSet() && s.state != closed {
		s.alarms.Set(n, s.lock.Latest().Add(leastIdleTime))
	}
}

// Alarm implements [alarm.Owner].
func (n *node) Alarm() *alarm.Alarm { return &n.eviction }

// Wake implements [alarm.Owner]. It drops n if that forgets nothing, and then any nodes above it that
// are left idle and childless. Otherwise it sets the time to look again. A node that is busy needs no
// alarm, since it gets one when it becomes idle.
func (n *node) Wake(now quota.Instant) {
	for n.transient && n.pins == 0 && (n.children == nil || n.children.byName.Len()+n.children.kept == 0) {
		wait := n.Recovery(now)
		if n.children != nil {
			wait = max(wait, n.children.record.Recovery(now))
		}
		if n.usedSinceAlarm {
			wait = max(wait, leastIdleTime)
			n.usedSinceAlarm = false
		}
		if wait > 0 {
			n.s.alarms.Set(n, now.Add(wait))
			return
		}
		n.s.alarms.Clear(n)
		n.s.queues.Dropped(&n.Node)
		n.Leave()
		n.parent.children.byName.Delete(n.name)
		n = n.parent
	}
}

// stepsPerHold is how many nodes a walk visits each time that it holds the scheduler's
// lock. It bounds how long a walk of a million keys can delay a job.
const stepsPerHold = 256

// treeWalk is how Save, Restore and Stats visit the tree. It releases the scheduler's lock
// now and then, so that jobs go on meanwhile. It meets every node that stays in the tree
// throughout. It may meet a key twice if the key is dropped and made again.
type treeWalk struct {
	s     *Scheduler
	steps int
}

// stepLocked counts one node's worth of work, and may release the lock for a moment.
func (t *treeWalk) stepLocked() {
	t.steps++
	if t.steps%stepsPerHold == 0 {
		t.unlocked(runtime.Gosched)
	}
}

// unlocked releases the lock while it calls f.
func (t *treeWalk) unlocked(f func()) {
	t.s.lock.Unlock()
	defer t.s.lock.Lock()
	f()
}

// childrenLocked yields the children of n, and takes a step after each. Go lets a map
// change between the iterations of a loop over it, so releasing the lock there is safe.
func (t *treeWalk) childrenLocked(n *node) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if n.children == nil {
			return
		}
		for _, child := range n.children.byName.All {
			if !yield(child) {
				return
			}
			t.stepLocked()
		}
	}
}
