package scheduler

import (
	"iter"
	"runtime"
)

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
