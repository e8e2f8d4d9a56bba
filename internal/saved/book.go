package saved

import (
	"io"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
)

// Book is the places of a restored file that no stage has claimed yet. It is guarded by
// the lock of the policies that it is for.
type Book struct {
	lock *admit.Lock

	// places is by path. A path has several if a save carried an unclaimed place from each
	// of several files.
	places map[string][]*place
}

// Read checks a whole file and returns its places. It takes lock to read the clock, so
// the caller must not hold it.
func Read(r io.Reader, lock *admit.Lock) (*Book, error) {
	doc, err := decode(r)
	if err != nil {
		return nil, err
	}
	lock.Lock()
	clocks := readClocks(lock)
	lock.Unlock()

	// If the clock has been set back to before the save, move the whole file back with it,
	// as if no time had passed.
	shift := min(clocks.wall.Sub(doc.SavedAt), 0)
	for _, r := range doc.Records {
		r.At = r.At.Add(shift)
	}
	b := &Book{lock: lock, places: make(map[string][]*place, len(doc.Places))}
	for _, p := range doc.Places {
		p.PausedUntil = p.PausedUntil.Add(shift)
		for _, i := range p.Indexes {
			p.records = append(p.records, doc.Records[i])
		}
		b.places[p.Path] = append(b.places[p.Path], p)
	}
	return b, nil
}

// Empty reports whether no place is left.
//
// A place that has expired still counts here until CopyTo drops it. Its stage may yet be
// made with a longer limit, under which the old spends matter again.
func (b *Book) Empty() bool { return len(b.places) == 0 }

// RootOnly reports whether the book has no place but the root, as a limiter's file has.
func (b *Book) RootOnly() bool {
	_, hasRoot := b.places[Root.exact]
	return b.Empty() || hasRoot && len(b.places) == 1
}

// Restore gives a stage what was saved at its path, and takes that out of the book. A saved
// pause is cut to maxPause.
func (b *Book) Restore(path Path, stage *admit.Stage, maxPause time.Duration) {
	clocks := readClocks(b.lock)
	places := b.places[path.exact]
	delete(b.places, path.exact)
	for _, p := range places {
		restoreStage(stage.Links(), p.records, clocks)
		if p.PausedUntil.After(clocks.wall) {
			stage.PauseUntil(min(clocks.toInstant(p.PausedUntil), clocks.now.Add(maxPause)))
		}
	}
	// A key that was not saved may still have a meter that all the saved keys shared.
	if path.isKey && len(places) == 0 {
		for _, p := range b.places[path.pattern] {
			restoreShared(stage.Links(), p.records, clocks)
		}
	}
}

// CopyTo copies the book's places into a new save, and drops those that have expired. It
// calls step after each path, and step may release the lock for a while.
func (b *Book) CopyTo(to *Draft, step func()) {
	for path, places := range b.places {
		clocks := to.readClocks()
		places = slices.DeleteFunc(places, func(p *place) bool { return p.expired(clocks.wall) })
		if len(places) == 0 {
			delete(b.places, path)
		} else {
			b.places[path] = places
		}
		for _, p := range places {
			to.addUnclaimed(p, clocks)
		}
		step()
	}
}

// expired reports whether the place's pause is over and all its records have recovered.
func (p *place) expired(now time.Time) bool {
	recovering := slices.ContainsFunc(p.records, func(r *record) bool { return r.At.Add(r.Recovery).After(now) })
	return !recovering && !p.PausedUntil.After(now)
}
