package quota

import (
	"cmp"
	"slices"
	"sort"
)

// Spend is an amount and the moment from which it counts.
type Spend struct {
	At Instant
	N  int64
}

// inOrder returns the spends of two lists, oldest first.
func inOrder(a, b []Spend) []Spend {
	all := slices.Concat(a, b)
	slices.SortStableFunc(all, func(x, y Spend) int { return cmp.Compare(x.At, y.At) })
	return all
}

const (
	// firstRing is how many entries a ledger makes room for at first.
	firstRing = 4

	// smallRing is the size, 1 kB, up to which a ring is not worth shrinking.
	smallRing = 64
)

// ledger is a queue of spends in order of time, with one entry for each moment. A refund can leave
// an entry empty, but never the newest. The ring that holds them shrinks as the queue does.
type ledger struct {
	ring []Spend // its length is a power of two
	head int     // where in the ring the oldest entry is
	size int     // how many entries there are
	sum  int64   // of all the entries

	// cursor is the entry at which reach last stopped, and cursorSum adds up the entries before
	// it. reach carries on from there, so a costly job that asks again and again does not walk
	// the ledger each time.
	cursor    int
	cursorSum int64
}

// at returns the i-th oldest entry.
func (l *ledger) at(i int) *Spend { return &l.ring[(l.head+i)&(len(l.ring)-1)] }

func (l *ledger) newest() *Spend { return l.at(l.size - 1) }

// all yields the entries, oldest first.
func (l *ledger) all(yield func(Spend) bool) {
	for i := range l.size {
		if !yield(*l.at(i)) {
			return
		}
	}
}

// push adds n at t, or at the newest entry if that is later.
func (l *ledger) push(t Instant, n int64) {
	if n == 0 {
		return
	}
	if l.size > 0 && l.newest().At >= t {
		l.adjust(l.size-1, n)
		return
	}
	l.extend()
	*l.newest() = Spend{t, n}
	l.sum += n
}

// insert adds n at t, wherever that falls.
func (l *ledger) insert(t Instant, n int64) {
	if n == 0 || l.size == 0 || l.newest().At <= t {
		l.push(t, n)
		return
	}
	i := l.find(t)
	if l.at(i).At != t {
		l.extend()
		for j := l.size - 1; j > i; j-- {
			*l.at(j) = *l.at(j - 1)
		}
		*l.at(i) = Spend{At: t}
		l.cursor, l.cursorSum = 0, 0
	}
	l.adjust(i, n)
}

// extend makes room for one more entry at the back.
func (l *ledger) extend() {
	if l.size == len(l.ring) {
		l.resize(max(2*l.size, firstRing))
	}
	l.size++
}

// adjust changes the amount of the i-th oldest entry.
func (l *ledger) adjust(i int, by int64) {
	l.at(i).N += by
	l.sum += by
	if i < l.cursor {
		l.cursorSum += by
	}
}

// due reports whether the oldest entry is at or before t.
func (l *ledger) due(t Instant) bool { return l.size > 0 && l.ring[l.head].At <= t }

// dropThrough removes the entries that are at or before t.
func (l *ledger) dropThrough(t Instant) {
	for l.due(t) {
		l.pop()
	}
}

// pop removes the oldest entry, and returns it.
func (l *ledger) pop() Spend {
	oldest := l.ring[l.head]
	l.head = (l.head + 1) & (len(l.ring) - 1)
	l.size--
	l.sum -= oldest.N
	if l.cursor > 0 {
		l.cursor--
		l.cursorSum -= oldest.N
	}
	if len(l.ring) > smallRing && l.size < len(l.ring)/4 {
		l.resize(len(l.ring) / 2)
	}
	return oldest
}

func (l *ledger) resize(to int) {
	ring := make([]Spend, to)
	n := copy(ring[:l.size], l.ring[l.head:])
	copy(ring[n:l.size], l.ring)
	l.ring = ring
	l.head = 0
}

// find returns the index of the first entry at or after t.
func (l *ledger) find(t Instant) int {
	if l.size > 0 && l.newest().At == t {
		return l.size - 1
	}
	return sort.Search(l.size, func(i int) bool { return l.at(i).At >= t })
}

// withdraw removes up to n from the entry at t, and returns how much it found.
func (l *ledger) withdraw(t Instant, n int64) int64 {
	i := l.find(t)
	if i == l.size || l.at(i).At != t {
		return 0
	}
	n = min(n, l.at(i).N)
	l.adjust(i, -n)
	for l.size > 0 && l.newest().N == 0 {
		l.size--
	}
	l.cursor = min(l.cursor, l.size)
	for l.size > 0 && l.at(0).N == 0 {
		l.pop()
	}
	return n
}

// reach returns the time of the entry that brings the running total to n, which
// must be positive and at most the sum.
func (l *ledger) reach(n int64) Instant {
	oldest := l.at(0)
	if oldest.N >= n {
		return oldest.At
	}
	for l.cursorSum >= n {
		l.cursor--
		l.cursorSum -= l.at(l.cursor).N
	}
	for l.cursorSum+l.at(l.cursor).N < n {
		l.cursorSum += l.at(l.cursor).N
		l.cursor++
	}
	return l.at(l.cursor).At
}
