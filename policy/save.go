package policy

import (
	"errors"
	"fmt"
	"io"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/saved"
	"github.com/sluice/sluice/quota"
)

var (
	// ErrDamagedState means that what was to be restored is empty, cut short,
	// altered, or not saved state at all.
	ErrDamagedState = saved.ErrDamaged

	// ErrNewerState means that what was to be restored is in a later format.
	ErrNewerState = saved.ErrNewer
)

// Saver is what a [Rule] implements to outlast a restart. Its methods are called as
// the rule's others are. It is matched with what was saved by its [Traits] name.
type Saver interface {
	// Save returns what still counts. The rule's Recovery must cover all of it.
	Save(now quota.Instant) []quota.Spend

	// Restore adds spends to what the rule has counted so far. They are what Save returned
	// in an earlier process, oldest first, with their times moved onto this process's
	// clock. Some may be too old to count. The same spends are never restored twice.
	Restore(now quota.Instant, spends []quota.Spend)
}

var _ saved.Saver = Saver(nil)

// Save writes what the limiter's policies have spent, and any pause, as JSON.
// Package statefile writes it to a file safely.
func (l *Limiter) Save(w io.Writer) error {
	draft := saved.NewDraft(&l.lock)
	l.lock.Lock()
	draft.Add(saved.Root, &l.line.root.Stage)
	draft.Close()
	l.lock.Unlock()
	if err := draft.Write(w); err != nil {
		return fmt.Errorf("policy: saving: %w", err)
	}
	return nil
}

// Restore adds what Save wrote to what has been spent since. Time that has passed
// counts, and the limits may have changed. After an error, which may be
// [ErrDamagedState] or [ErrNewerState], nothing has changed.
func (l *Limiter) Restore(r io.Reader) error {
	book, err := saved.Read(r, &l.lock)
	if err == nil && !book.RootOnly() {
		err = errors.New("saved state is of a scheduler with endpoints or keys, which a limiter would lose")
	}
	if err != nil {
		return fmt.Errorf("policy: restoring: %w", err)
	}
	l.lock.Lock()
	defer l.lock.UnlockOrCrash()
	book.Restore(saved.Root, &l.line.root.Stage, admit.DefaultMaxPause)
	l.line.recheck()
	return nil
}
