package admit

import "math/rand/v2"

// lineage is which saved records a meter has written or taken in. A meter that two endpoints
// share is saved under both, and a file may be restored twice. Each record carries the id of its
// meter, so that what was spent is still counted once.
type lineage struct {
	id     uint64      // what its own records are saved under; 0 until needed
	others set[uint64] // the further ids whose records it has taken in
	shared bool        // two stages have had it at once
}

func (m *Meter) ensureLineage() *lineage {
	if m.lineage == nil {
		m.lineage = new(lineage)
	}
	return m.lineage
}

// ID returns what the meter's records are saved under.
func (m *Meter) ID() uint64 {
	l := m.ensureLineage()
	for l.id == 0 {
		l.id = rand.Uint64()
	}
	return l.id
}

// Overlapping is the id of a record of work that a meter may have counted a part of already. No file has it.
const Overlapping = 0

// Knows reports whether the meter wrote, or has taken in, a record with that id.
func (m *Meter) Knows(id uint64) bool {
	if id == Overlapping {
		return true
	}
	if m.lineage == nil {
		return false
	}
	_, ok := m.lineage.others[id]
	return ok || m.lineage.id == id
}

// Inherit notes that the meter has taken in a record with that id.
func (m *Meter) Inherit(id uint64) {
	l := m.ensureLineage()
	if l.id == 0 || l.id == id {
		l.id = id
	} else {
		l.others.include(id, true)
	}
}

// InheritFrom notes that the meter has taken in every record that another wrote or took in. It keeps an id of its own.
func (m *Meter) InheritFrom(other *Meter) {
	if other.lineage == nil || other.lineage.id == 0 {
		return
	}
	m.ID()
	m.Inherit(other.lineage.id)
	for id := range other.lineage.others {
		m.Inherit(id)
	}
}

// MarkShared notes that the meter is, or is about to be, attached in two places.
func (m *Meter) MarkShared() { m.ensureLineage().shared = true }

// Shared reports whether the meter has ever been attached in two places at once.
func (m *Meter) Shared() bool { return m.lineage != nil && m.lineage.shared }
