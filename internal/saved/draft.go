package saved

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// pageSize is how many places a page of a draft holds. One slice of a million places would
// be copied, with the lock held, each time that it grew.
const pageSize = 1024

// Draft is a save in progress. Call [Book.CopyTo] and Add with the lock held, then Close,
// and then Write without the lock. The lock may be released between any two calls.
type Draft struct {
	lock    *admit.Lock
	pages   [][]*place
	savedAt time.Time // the latest reading of the wall clock
	err     error     // from the first rule that failed to save

	// sharedRecords has the records of meters that may be met again at another place.
	sharedRecords map[*admit.Meter]*record

	// inEveryKey has, for each pattern, the meters that every key added so far has.
	inEveryKey map[string][]admit.Link

	// sharedBefore has the meters that all the keys of a set shared before the restart.
	// They count as shared even if only one key has been made since.
	sharedBefore map[*admit.Meter]bool
}

// NewDraft starts a save of the policies that lock guards.
func NewDraft(lock *admit.Lock) *Draft {
	return &Draft{
		lock:          lock,
		sharedRecords: map[*admit.Meter]*record{},
		inEveryKey:    map[string][]admit.Link{},
		sharedBefore:  map[*admit.Meter]bool{},
	}
}

func (d *Draft) readClocks() clockPair {
	clocks := readClocks(d.lock)
	d.savedAt = clocks.wall
	return clocks
}

// Add saves the stage at path.
func (d *Draft) Add(path Path, stage *admit.Stage) {
	clocks := d.readClocks()
	p := &place{Path: path.exact, records: d.recordsOf(stage.Links(), clocks)}
	if until := stage.PausedUntil(); until > clocks.now {
		p.PausedUntil = clocks.toWall(until)
	}
	d.addPlace(p)
	if path.isKey {
		d.narrowPattern(path.pattern, stage.Links())
	}
}

// narrowPattern leaves in inEveryKey only the meters that one more key has too.
func (d *Draft) narrowPattern(pattern string, keyLinks []admit.Link) {
	common, seen := d.inEveryKey[pattern]
	if !seen {
		common = slices.Clone(keyLinks)
	}
	d.inEveryKey[pattern] = slices.DeleteFunc(common, func(l admit.Link) bool {
		return !slices.ContainsFunc(keyLinks, func(own admit.Link) bool { return own.Meter == l.Meter })
	})
}

func (d *Draft) isShared(m *admit.Meter) bool { return m.Shared() || d.sharedBefore[m] }

// recordsOf returns a record for each of the links whose rule can be saved.
func (d *Draft) recordsOf(links []admit.Link, clocks clockPair) (records []*record) {
	for _, l := range links {
		if ruleOf(l.Meter) == nil {
			continue
		}
		if r := d.recordOf(l.Meter, l.Unit(), clocks); r != nil {
			records = append(records, r)
		}
	}
	return records
}

// recordOf returns a meter's record, which for a shared meter is the same at every place.
// If the rule fails, it returns nil and keeps the error for Write.
func (d *Draft) recordOf(m *admit.Meter, unit string, clocks clockPair) *record {
	if r := d.sharedRecords[m]; r != nil && quota.SameUnit(r.Unit, unit) {
		return r
	}
	r, err := newRecord(m, unit, clocks)
	d.err = cmp.Or(d.err, err)
	if d.isShared(m) {
		d.sharedRecords[m] = r
	}
	return r
}

// addUnclaimed saves a restored place whose stage has not been made since the restart.
func (d *Draft) addUnclaimed(old *place, clocks clockPair) {
	p := &place{Path: old.Path}
	if old.PausedUntil.After(clocks.wall) {
		p.PausedUntil = old.PausedUntil
	}
	for _, r := range old.records {
		switch {
		case r.heir == nil:
			p.records = append(p.records, r)
		case old.isPattern():
			d.sharedBefore[r.heir] = true // Close will save it under the pattern
		default:
			// The meter is shared with a stage that has been made, and has gone on counting
			// there. Save what it has spent by now.
			current := cmp.Or(d.recordOf(r.heir, r.Unit, clocks), r)
			d.sharedRecords[r.heir] = current
			p.records = append(p.records, current)
		}
	}
	d.addPlace(p)
}

// addPlace adds p to the draft, unless restoring it would change nothing.
func (d *Draft) addPlace(p *place) {
	hasSpent := slices.ContainsFunc(p.records, func(r *record) bool { return !r.empty() })
	if !hasSpent && p.PausedUntil.IsZero() {
		return
	}
	if len(d.pages) == 0 || len(d.pages[len(d.pages)-1]) == pageSize {
		d.pages = append(d.pages, nil)
	}
	last := &d.pages[len(d.pages)-1]
	*last = append(*last, p)
}

// Close follows the last Add. It saves the meters that all the keys of a set share under
// the set's pattern, because the first key after a restart may be one that is new.
func (d *Draft) Close() {
	clocks := d.readClocks()
	for pattern, links := range d.inEveryKey {
		// A set with one key has all its meters "in every key", so ask the meters too.
		links = slices.DeleteFunc(links, func(l admit.Link) bool { return !d.isShared(l.Meter) })
		d.addPlace(&place{Path: pattern, records: d.recordsOf(links, clocks)})
	}
}

// Write writes a closed draft. If a rule failed to save, it returns that error and
// writes nothing.
func (d *Draft) Write(w io.Writer) error {
	if d.err != nil {
		return d.err
	}
	doc := &document{SavedAt: d.savedAt, Places: sortedWithoutRepeats(slices.Concat(d.pages...))}
	indexes := make(map[*record]int, len(doc.Places))
	for _, p := range doc.Places {
		for _, r := range p.records {
			i, listed := indexes[r]
			if !listed {
				i = len(doc.Records)
				indexes[r] = i
				doc.Records = append(doc.Records, r)
			}
			p.Indexes = append(p.Indexes, i)
		}
	}
	return encode(w, doc)
}

// sortedWithoutRepeats sorts places by path. A key that is made during a save can be added
// twice, first from the book and then from its stage. Of such repeats, the last is kept.
func sortedWithoutRepeats(places []*place) []*place {
	compare := func(a, b *place) int {
		if order := strings.Compare(a.Path, b.Path); order != 0 {
			return order
		}
		return slices.CompareFunc(a.records, b.records, func(x, y *record) int { return cmp.Compare(x.ID, y.ID) })
	}
	for i, p := range places {
		p.addedAs = i
	}
	// Among repeats the last added sorts first, which is the one that CompactFunc keeps.
	slices.SortFunc(places, func(a, b *place) int { return cmp.Or(compare(a, b), b.addedAs-a.addedAs) })
	return slices.CompactFunc(places, func(a, b *place) bool { return compare(a, b) == 0 })
}
