package report

import (
	"cmp"
	"container/heap"
	"slices"
	"strings"
)

// Key is one key of a set, and how busy it was when it was read.
type Key[N any] struct {
	Node       N // whatever the caller needs to find the key again
	Name       string
	Unresolved int    // the jobs that it has now
	Resolved   uint64 // the jobs that it has had
}

// busiestFirst orders keys by the jobs that they have now, then by those that they have
// had, and then by name.
func busiestFirst[N any](a, b Key[N]) int {
	if order := cmp.Or(cmp.Compare(b.Unresolved, a.Unresolved), cmp.Compare(b.Resolved, a.Resolved)); order != 0 {
		return order
	}
	return strings.Compare(a.Name, b.Name)
}

// Busiest keeps the few busiest keys, out of any number that it is shown.
type Busiest[N any] struct {
	Size int // how many to keep
	kept idlestOnTop[N]
}

// Add shows b a key. It takes time in proportion to the logarithm of b's size.
func (b *Busiest[N]) Add(key Key[N]) {
	switch {
	case len(b.kept) < b.Size:
		heap.Push(&b.kept, key)
	case b.Size > 0 && busiestFirst(key, b.kept[0]) < 0:
		b.kept[0] = key
		heap.Fix(&b.kept, 0)
	}
}

// Sorted returns the kept keys, busiest first.
func (b *Busiest[N]) Sorted() []Key[N] {
	return slices.SortedFunc(slices.Values(b.kept), busiestFirst)
}

// idlestOnTop is a heap whose root is the least busy key, which is the next to go.
type idlestOnTop[N any] []Key[N]

func (h idlestOnTop[N]) Len() int           { return len(h) }
func (h idlestOnTop[N]) Less(i, j int) bool { return busiestFirst(h[i], h[j]) > 0 }
func (h idlestOnTop[N]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *idlestOnTop[N]) Push(key any)      { *h = append(*h, key.(Key[N])) }
func (h *idlestOnTop[N]) Pop() any          { panic("the root is only ever replaced") }
