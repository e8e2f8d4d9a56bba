package list

import (
	"iter"
	"math/rand/v2"
)

// Key is an element's position in a [Sorted]: by First, then by Second, lowest first.
type Key struct {
	First  int64
	Second uint64
}

func (k Key) before(other Key) bool {
	if k.First != other.First {
		return k.First < other.First
	}
	return k.Second < other.Second
}

// Sorted keeps elements in the order of their keys, and can find the nth. Unlike the other containers it
// allocates for each element, and its elements need not carry anything.
//
// It is a treap: a search tree by key that is also a heap by a random weight, which keeps it shallow.
type Sorted[E any] struct{ root *subtree[E] }

type subtree[E any] struct {
	key         Key
	element     E
	weight      uint32
	size        int32
	left, right *subtree[E]
}

// Insert adds an element, under a key that no other has.
func (s *Sorted[E]) Insert(key Key, element E) {
	lower, higher := s.root.split(key)
	added := &subtree[E]{key: key, element: element, weight: rand.Uint32(), size: 1}
	s.root = lower.join(added).join(higher)
}

// Delete removes the element that has a key. There must be one.
func (s *Sorted[E]) Delete(key Key) {
	link := &s.root
	for (*link).key != key {
		t := *link
		t.size--
		link = &t.right
		if key.before(t.key) {
			link = &t.left
		}
	}
	*link = (*link).left.join((*link).right)
}

// From yields the elements in order, leaving out the first skipped. The container must not change meanwhile.
func (s *Sorted[E]) From(skipped int) iter.Seq[E] {
	return func(yield func(E) bool) { s.root.walk(skipped, yield) }
}

func (t *subtree[E]) len() int {
	if t == nil {
		return 0
	}
	return int(t.size)
}

func (t *subtree[E]) recount() *subtree[E] {
	t.size = int32(t.left.len() + 1 + t.right.len())
	return t
}

// split takes t apart, into the elements before key and the rest.
func (t *subtree[E]) split(key Key) (lower, higher *subtree[E]) {
	switch {
	case t == nil:
		return nil, nil
	case t.key.before(key):
		t.right, higher = t.right.split(key)
		return t.recount(), higher
	}
	lower, t.left = t.left.split(key)
	return lower, t.recount()
}

// join makes one tree of t and another whose keys are all higher.
func (t *subtree[E]) join(higher *subtree[E]) *subtree[E] {
	switch {
	case t == nil:
		return higher
	case higher == nil:
		return t
	case t.weight > higher.weight:
		t.right = t.right.join(higher)
		return t.recount()
	}
	higher.left = t.join(higher.left)
	return higher.recount()
}

// walk reports whether yield wants more.
func (t *subtree[E]) walk(skipped int, yield func(E) bool) bool {
	if t == nil || skipped >= t.len() {
		return true
	}
	position := t.left.len()
	if !t.left.walk(skipped, yield) || skipped <= position && !yield(t.element) {
		return false
	}
	return t.right.walk(skipped-position-1, yield)
}
