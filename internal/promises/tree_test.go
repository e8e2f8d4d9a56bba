package promises_test

import (
	"fmt"
	"slices"
	"time"
)

// A node is the checker's view of an endpoint, a set of keys, one key, a pool, a member, a
// batcher or a Limiter. Nodes are never dropped, so a key that the scheduler forgets too soon
// exceeds its limit.
type node struct {
	name     string
	parent   *node
	children []*node
	meters   []*meter // without those that are also attached further up
	pool     *pool    // if the node is a pool's, or a batcher's on a pool

	queue       []*job
	held        bool          // by Pause, until Resume
	pausedUntil time.Duration // by a refusal

	// changedIn is the latest moment in which a job joined or left a queue at or below
	// the node. ownChangedIn is the same for the node's own queue.
	changedIn, ownChangedIn int
}

// A tree holds the nodes of a script. A Limiter is a node with no parent or children.
type tree struct {
	script   *script
	places   []place // as Rebuild has left them
	values   []*meter
	root     *node
	limiters []*node
	members  []*member // as the script lists them; nil for one that is not in its pool
	pools    []*pool
	batchers []*batcher

	// runningLimit is the scheduler's running limit, or nil. It behaves as a gate with no
	// cooldown, so it is one of the root's meters.
	runningLimit *meter
}

func newTree(s *script) *tree {
	t := &tree{script: s, places: slices.Clone(s.Places)}
	for _, p := range s.Values {
		t.values = append(t.values, newMeter(p))
	}
	attached := map[int]bool{}
	for _, p := range s.Places {
		for _, i := range p.Values {
			t.values[i].shared = attached[i] || p.Depth > 0
			attached[i] = true
		}
	}
	for _, m := range s.Members {
		for _, v := range m.Values {
			t.values[v].shared = attached[v]
			attached[v] = true
		}
	}
	for i, values := range s.Limiters {
		for _, v := range values {
			t.values[v].shared = attached[v]
			attached[v] = true
		}
		t.limiters = append(t.limiters, t.newNode(nil, fmt.Sprint("limiter ", i), place{Values: values}))
	}
	t.root = t.newNode(nil, "root", s.Places[0])
	if s.RunningLimit > 0 {
		t.runningLimit = newMeter(spec{Kind: gateKind, Size: int64(s.RunningLimit)})
		t.root.meters = append(t.root.meters, t.runningLimit)
	}
	return t
}

// find returns the node of a place, or of one of its keys, and makes it if need be.
func (t *tree) find(at int, keys []string) *node {
	if at == 0 {
		return t.root
	}
	p := t.places[at]
	if p.Depth == 0 {
		return t.child(t.find(p.Parent, nil), fmt.Sprint(at), p)
	}
	set := t.child(t.find(p.Parent, keys[:p.Depth-1]), fmt.Sprint(at), place{})
	return t.child(set, keys[p.Depth-1], p)
}

func (t *tree) child(parent *node, name string, p place) *node {
	name = parent.name + "/" + name
	if i := slices.IndexFunc(parent.children, func(n *node) bool { return n.name == name }); i >= 0 {
		return parent.children[i]
	}
	n := t.newNode(parent, name, p)
	parent.children = append(parent.children, n)
	return n
}

func (t *tree) newNode(parent *node, name string, p place) *node {
	n := &node{name: name, parent: parent}
	for _, i := range p.Values {
		if !slices.Contains(n.allMeters(), t.values[i]) {
			n.meters = append(n.meters, t.values[i])
		}
	}
	for _, fresh := range p.PerKey {
		n.meters = append(n.meters, newMeter(fresh))
	}
	return n
}

// path yields n and the nodes above it.
func (n *node) path(yield func(*node) bool) {
	for n != nil && yield(n) {
		n = n.parent
	}
}

func (n *node) allMeters() (all []*meter) {
	for above := range n.path {
		all = append(all, above.meters...)
	}
	return all
}

// pauseEnd returns when the last pause on the node's path ends.
func (n *node) pauseEnd() (end time.Duration) {
	for above := range n.path {
		end = max(end, above.pausedUntil)
	}
	return end
}

// stopped reports whether the node itself is held or paused.
func (n *node) stopped(now time.Duration) bool { return n.held || n.pausedUntil > now }

// pathStopped reports whether any node on the node's path is held or paused.
func (n *node) pathStopped(now time.Duration) bool {
	return n != nil && (n.stopped(now) || n.parent.pathStopped(now))
}

// markChanged notes that the node's own queue has changed in the given moment.
func (n *node) markChanged(moment int) {
	n.ownChangedIn = moment
	for above := range n.path {
		above.changedIn = moment
	}
}
