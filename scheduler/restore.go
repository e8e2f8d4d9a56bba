package scheduler

import (
	"fmt"
	"io"
	"slices"

	"github.com/sluice/sluice/internal/saved"
)

// restored is the saved state of endpoints and keys that have not been made yet. It has a book for each
// file that has been restored.
type restored struct{ books []*saved.Book }

// dropEmptyLocked lets go of the books that are empty. It changes a copy of the slice, because a
// save that has released the lock for a moment may be halfway through the old one.
func (r *restored) dropEmptyLocked() {
	if slices.ContainsFunc(r.books, (*saved.Book).Empty) {
		r.books = slices.DeleteFunc(slices.Clone(r.books), (*saved.Book).Empty)
	}
}

// Save writes what the policies of every endpoint and key have spent, and the pauses
// that servers asked for, as JSON. Keys are written as hashes, and jobs not at all.
// It can be called while jobs run, and after Shutdown or Close. Package statefile
// writes it to a file safely.
func (s *Scheduler) Save(w io.Writer) error {
	if err := s.draft().Write(w); err != nil {
		return fmt.Errorf("scheduler: saving: %w", err)
	}
	return nil
}

// draft is the part of Save that holds the lock.
func (s *Scheduler) draft() *saved.Draft {
	draft := saved.NewDraft(&s.lock)
	walk := treeWalk{s: s}
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	// The books go first, so that a key which is built meanwhile is not missed.
	for _, book := range s.restored.books {
		book.CopyTo(draft, walk.stepLocked)
	}
	s.restored.dropEmptyLocked()
	walk.eachLocked(&s.root.node, saved.Root, func(n *node, path saved.Path) { draft.Add(path, &n.Stage) })
	draft.Close()
	return draft
}

// Restore adds what Save wrote to what has been spent since. Call it before
// submitting jobs. An endpoint or key that does not exist yet gets its part when it
// is made, and until then Save passes that on.
//
// Time that has passed counts, and the limits may have changed. After an error, which
// may be [policy.ErrDamagedState] or [policy.ErrNewerState], nothing has changed.
func (s *Scheduler) Restore(r io.Reader) error {
	book, err := saved.Read(r, &s.lock)
	if err != nil {
		return fmt.Errorf("scheduler: restoring: %w", err)
	}
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	s.restored.books = append(s.restored.books, book)
	walk := treeWalk{s: s}
	walk.eachLocked(&s.root.node, saved.Root, func(n *node, path saved.Path) {
		book.Restore(path, &n.Stage, s.maxPause)
		s.queues.Recheck(&n.Node) // what it waits for, or saves capacity for, may have changed
		s.queues.Reconsider()
		s.workers.Dispatch()
	})
	s.restored.dropEmptyLocked()
	return nil
}

// applyToNewLocked gives a new node what was saved of it.
func (r *restored) applyToNewLocked(n *node) {
	if len(r.books) == 0 {
		return
	}
	path := n.savedPath()
	for _, book := range r.books {
		book.Restore(path, &n.Stage, n.s.maxPause)
	}
	r.dropEmptyLocked()
}

// savedPath returns the name of n in saved state.
func (n *node) savedPath() saved.Path {
	if n.parent == nil {
		return saved.Root
	}
	return n.savedUnder(n.parent.savedPath())
}

// savedUnder is savedPath for a caller that has the path of n's parent.
func (n *node) savedUnder(parent saved.Path) saved.Path {
	if n.kind == keyNode {
		return parent.Key(n.name)
	}
	return parent.Name(n.name)
}

// eachLocked visits n, which is at path, and everything below it.
func (t *treeWalk) eachLocked(n *node, path saved.Path, visit func(*node, saved.Path)) {
	visit(n, path)
	for child := range t.childrenLocked(n) {
		t.eachLocked(child, child.savedUnder(path), visit)
	}
}
