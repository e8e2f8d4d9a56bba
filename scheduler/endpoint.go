package scheduler

import (
	"context"
	"strconv"

	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/policy"
)

// Target is where a job is submitted: a [*Scheduler], an [*Endpoint], a [*Pool], a [*Movable],
// or what [Keyed.For] or [Nested.For] returns.
type Target interface {
	scheduler() *Scheduler

	// nodeLocked returns a node that is in the tree. It may release the lock meanwhile.
	nodeLocked(ctx context.Context) (*node, error)
}

// Endpoint is a named [Target] with policies of its own. Its jobs are subject to its parent's too.
type Endpoint struct {
	node      node
	endpoints list.Map[string, *Endpoint]
	keyed     list.Map[string, *Keyed]
}

func (s *Scheduler) scheduler() *Scheduler                     { return s }
func (s *Scheduler) nodeLocked(context.Context) (*node, error) { return &s.root.node, nil }
func (e *Endpoint) scheduler() *Scheduler                      { return e.node.s }
func (e *Endpoint) nodeLocked(context.Context) (*node, error)  { return &e.node, nil }

// Endpoint returns the top-level endpoint of that name, as [Endpoint.Endpoint] does.
func (s *Scheduler) Endpoint(name string, ps ...policy.Policy) *Endpoint {
	return s.root.Endpoint(name, ps...)
}

// Endpoint returns the child of that name, creating it with ps if it is new. Giving policies for a
// name that exists panics.
func (e *Endpoint) Endpoint(name string, ps ...policy.Policy) *Endpoint {
	child := new(Endpoint)
	err := e.node.prepare(&child.node, name, endpointNode, policy.Chain(ps...))
	must(err == nil, "Endpoint %q: %v", name, err)

	s := e.node.s
	s.lock.Lock()
	defer s.lock.Unlock() // the panics below are the caller's, and change nothing
	must(e.keyed.Get(name) == nil, "Endpoint %q: the name belongs to a PerKey", name)
	if existing := e.endpoints.Get(name); existing != nil {
		must(len(ps) == 0, "Endpoint %q: it exists, so it cannot be given policies again", name)
		return existing
	}
	must(e.node.childLocked(name) == nil, "Endpoint %q: the name belongs to a pool", name)
	e.adoptLocked(child)
	return child
}

// NextEndpoint returns a new child with ps, named by the lowest number from 1 that no child has.
// Children that are made in the same order get the same names in every run, so saved state finds
// them again.
func (e *Endpoint) NextEndpoint(ps ...policy.Policy) *Endpoint {
	child := new(Endpoint)
	err := e.node.prepare(&child.node, "", endpointNode, policy.Chain(ps...))
	must(err == nil, "NextEndpoint: %v", err)

	s := e.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	number := 1
	for e.node.childLocked(strconv.Itoa(number)) != nil {
		number++
	}
	child.node.name = strconv.Itoa(number)
	e.adoptLocked(child)
	return child
}

func (e *Endpoint) adoptLocked(child *Endpoint) {
	e.node.adoptLocked(&child.node)
	e.endpoints.Set(child.node.name, child)
}

// Pause stops every job from starting, until Resume. Running jobs go on.
func (s *Scheduler) Pause() { s.root.Pause() }

// Resume undoes Pause.
func (s *Scheduler) Resume() { s.root.Resume() }

// Pause stops the jobs of the endpoint, and of all below it, from starting until Resume. Running
// jobs go on.
func (e *Endpoint) Pause() { e.suspend(true) }

// Resume undoes Pause. A pause that a server asked for still runs its course.
func (e *Endpoint) Resume() { e.suspend(false) }

func (e *Endpoint) suspend(on bool) {
	s := e.node.s
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	s.queues.Suspend(&e.node.Node, on)
	s.workers.Dispatch()
}
