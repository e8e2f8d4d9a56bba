package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/policy"
)

// Keyed is a set of targets with a policy each, such as one for every tenant or host. A key is made
// on first use, and dropped once it has been idle for a second and its quota has fully recovered.
type Keyed struct {
	keySet
	node node // the parent of its keys

	// rebuilding has the new policies that calls of Rebuild are making for each key, oldest first.
	// The scheduler's lock guards it.
	rebuilding list.Map[string, []*rebuild]

	// loopStart is the oldest rebuild of a key that has too many, or nil. The same lock guards it.
	loopStart *rebuild
}

// Nested is a set of keys under each key of another set.
type Nested struct{ keySet }

// keySet is one call of PerKey. A nested set has a node under each key of its outer set.
type keySet struct {
	s     *Scheduler
	name  string
	top   *Keyed
	outer *keySet // nil at the top
	depth int     // how many keys name one target
	build func(keys []string) (policy.Policy, error)

	inner list.Map[string, *Nested] // guarded by the scheduler's lock
}

// PerKey returns the top-level set of that name, as [Endpoint.PerKey] does.
func (s *Scheduler) PerKey(name string, build func(key string) (policy.Policy, error)) *Keyed {
	return s.root.PerKey(name, build)
}

// PerKey returns a set of keys under the endpoint.
//
// build makes a key's policy, or returns nil for none. It runs on the goroutine of the key's first
// job, outside every lock, and again if the key has been dropped or is given to [Keyed.Rebuild]. Its
// error fails the jobs that waited for it, and is not remembered.
//
// To get a set that exists, pass a nil build. Passing another panics.
func (e *Endpoint) PerKey(name string, build func(key string) (policy.Policy, error)) *Keyed {
	s := e.node.s
	s.lock.Lock()
	defer s.lock.Unlock() // the panics below are the caller's, and change nothing
	must(e.endpoints.Get(name) == nil, "PerKey %q: the name belongs to an endpoint", name)
	k := e.keyed.Get(name)
	mustBuildOnce(name, k != nil, build != nil)
	if k != nil {
		return k
	}
	k = new(Keyed)
	k.keySet = keySet{s: s, name: name, top: k, depth: 1}
	k.build = func(keys []string) (policy.Policy, error) { return build(keys[0]) }
	e.node.addSetLocked(&k.node, name)
	e.keyed.Set(name, k)
	return k
}

// PerKey returns a set of keys under each key of this set, such as routes under tenants. build is
// as for [Endpoint.PerKey], and is given every key, outermost first.
func (set *keySet) PerKey(name string, build func(keys []string) (policy.Policy, error)) *Nested {
	set.s.lock.Lock()
	defer set.s.lock.Unlock() // the panics below are the caller's, and change nothing
	nested := set.inner.Get(name)
	mustBuildOnce(name, nested != nil, build != nil)
	if nested != nil {
		return nested
	}
	nested = &Nested{keySet{s: set.s, name: name, top: set.top, outer: set, depth: set.depth + 1}}
	nested.build = func(keys []string) (policy.Policy, error) { return build(slices.Clone(keys)) }
	set.inner.Set(name, nested)
	return nested
}

func mustBuildOnce(name string, exists, hasBuilder bool) {
	must(!exists || !hasBuilder, "PerKey %q: it exists, so it cannot be given a builder again", name)
	must(exists || hasBuilder, "PerKey %q: build is nil", name)
}

func (n *node) addSetLocked(set *node, name string) {
	_ = n.prepare(set, name, setNode, nil) // only a policy can make it fail
	n.adoptLocked(set)
}

// For returns the target of one key. It stays valid after the key is dropped.
func (k *Keyed) For(key string) Target { return &keyTarget{k, [1]string{key}} }

// For returns the target that keys name, outermost first. It stays valid after the keys are dropped.
// The wrong number of keys panics.
func (n *Nested) For(keys ...string) Target {
	if len(keys) != n.depth {
		panic(fmt.Sprintf("scheduler: For: %q takes %d keys, not %d", n.name, n.depth, len(keys)))
	}
	return &nestedTarget{&n.keySet, slices.Clone(keys)}
}

type keyTarget struct {
	keyed *Keyed
	key   [1]string
}

type nestedTarget struct {
	set  *keySet
	keys []string
}

func (t *keyTarget) scheduler() *Scheduler    { return t.keyed.s }
func (t *nestedTarget) scheduler() *Scheduler { return t.set.s }

func (t *keyTarget) nodeLocked(ctx context.Context) (*node, error) {
	return t.keyed.findLocked(ctx, t.key[:])
}

func (t *nestedTarget) nodeLocked(ctx context.Context) (*node, error) {
	return t.set.findLocked(ctx, t.keys)
}

// keyBuild is a call of a builder, for which other jobs of the same key wait.
type keyBuild struct {
	done chan struct{} // nil unless one waits
	err  error

	newer *node // what Rebuild has built for the key meanwhile, or nil
}

// findLocked returns the node of the last of keys, and builds whatever is missing.
func (set *keySet) findLocked(ctx context.Context, keys []string) (*node, error) {
	key := keys[len(keys)-1]
	// Any node may be dropped while the lock is released, so each round starts from the top.
	for {
		parent, err := set.nodeUnderLocked(ctx, keys[:len(keys)-1])
		if err != nil {
			return nil, err
		}
		if n := parent.childLocked(key); n != nil {
			return n, nil
		}
		build := parent.ensureChildrenLocked().building.Get(key)
		if build == nil {
			return set.buildLocked(parent, keys)
		}
		if build.done == nil {
			build.done = make(chan struct{})
		}
		set.s.lock.Await(build.done, ctx.Done())
		if err := cmp.Or(build.err, ctx.Err()); err != nil {
			return nil, err
		}
	}
}

// nodeUnderLocked returns the set's own node, under the keys of its outer sets.
func (set *keySet) nodeUnderLocked(ctx context.Context, outerKeys []string) (*node, error) {
	if set.outer == nil {
		return &set.top.node, nil
	}
	outerKey, err := set.outer.findLocked(ctx, outerKeys)
	if err != nil {
		return nil, err
	}
	n := outerKey.childLocked(set.name)
	if n == nil {
		n = new(node)
		outerKey.addSetLocked(n, set.name)
	}
	return n, nil
}

var errBuilderExited = errors.New("builder called runtime.Goexit")

// buildLocked releases the lock, runs the builder, and puts the new key under parent.
func (set *keySet) buildLocked(parent *node, keys []string) (n *node, err error) {
	// The clone keeps a key that was cut from a large string from holding all of it.
	key := strings.Clone(keys[len(keys)-1])
	build := new(keyBuild)
	parent.children.building.Set(key, build)
	if set.outer == nil {
		set.top.rebuilding.Delete(key) // they began earlier, for a key that has since been dropped
	}
	parent.pinLocked()
	set.s.lock.Unlock()

	// The rest is deferred so that it happens even if the builder calls runtime.Goexit.
	err = errBuilderExited
	defer func() {
		set.s.lock.Lock()
		if build.newer != nil {
			n, err = build.newer, nil
		}
		if err == nil {
			err = parent.prepare(n, key, keyNode, nil)
		}
		if err == nil {
			parent.adoptLocked(n)
			n.planEvictionLocked()
		} else {
			build.err = set.buildError(err)
			n, err = nil, build.err
		}
		parent.children.building.Delete(key)
		if build.done != nil {
			close(build.done)
		}
		parent.unpinLocked()
	}()
	return set.runBuilder(keys)
}

// runBuilder returns a node that has a key's policy, and no parent yet. The lock must not be held.
func (set *keySet) runBuilder(keys []string) (n *node, err error) {
	n = new(node)
	panicked := admit.Try(func() {
		var p policy.Policy
		p, err = set.build(keys)
		if err == nil {
			err = n.Attach(&set.s.lock, nil, p)
		}
	})
	return n, cmp.Or(panicked, err)
}

// buildError names the set in an error. It leaves out the key, which may be a credential.
func (set *keySet) buildError(err error) error {
	return fmt.Errorf("scheduler: building a key of %q: %w", set.name, err)
}
