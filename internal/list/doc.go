// Package list has containers whose elements carry their own position. An element can
// therefore be added without an allocation, and removed from the middle without a search.
// That is what lets a waiting job be cheap to keep and cheap to cancel.
//
//   - [List] is a doubly linked list. Its elements carry [Links].
//   - [Queue] is first in, first out, and [Heap] is ordered by a key. Their elements carry an [Index].
//   - [Line] is a Queue and a Heap together: first by rank, and then first in, first out.
//
// [Sorted] can find its nth element. [Map] is an ordinary map that shrinks. None of them is safe for
// concurrent use, and the zero value of each is empty.
package list

// Index is where an element is in a [Queue], a [Heap] or a [Line]. Zero means that it is in
// none. Only the containers write it.
type Index int32

// Element is a pointer to something that has an [Index]. It can be in one container at a time.
type Element interface {
	comparable
	Index() *Index
}
