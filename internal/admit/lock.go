package admit

import (
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/benbjohnson/clock"

	"github.com/sluice/sluice/quota"
)

// Lock guards a scheduler, a Limiter or a meter, and tells them the time. Locks whose owners are
// used together are joined into one, so there is no order of locks to get wrong. The zero Lock
// is ready to use.
type Lock struct{ domain atomic.Pointer[domain] }

// domain is the mutex of a set of joined locks, and what else they share. Domains form a
// union-find forest, in which only a root's mutex counts.
type domain struct {
	mu     sync.Mutex
	into   *domain // the domain that this one was joined into, or nil for a root
	weight int     // how many have been joined into this one

	clock  clock.Clock   // nil for the real one
	bound  bool          // whether an owner has chosen the clock
	latest quota.Instant // the latest reading of the clock

	due       []Listener // to be called before the mutex is released
	nextDue   int        // how many of those have been
	last      []Listener // to be called when no other is due
	reviewers set[Reviewer]
	reporters set[Reporter]
}

// Bind gives an unused lock its clock. Nil means the real one.
func (l *Lock) Bind(c clock.Clock) {
	if reflect.TypeOf(c) == reflect.TypeOf(clock.New()) {
		c = nil
	}
	l.domain.Store(&domain{clock: c, bound: true, latest: quota.Always})
}

// ensureDomain returns the lock's domain. A meter that is not attached anywhere yet gets one
// with no clock of its own.
func (l *Lock) ensureDomain() *domain {
	l.domain.CompareAndSwap(nil, &domain{latest: quota.Always})
	return l.domain.Load()
}

// Lock takes the lock.
func (l *Lock) Lock() {
	d := l.domain.Load()
	if d == nil {
		d = l.ensureDomain()
	}
	d.mu.Lock()
	for d.into != nil { // it has been joined since this lock was last taken
		next := d.into
		d.mu.Unlock()
		d = next
		d.mu.Lock()
		l.domain.Store(d)
	}
}

// Unlock wakes the waiters that are due, and releases the lock.
func (l *Lock) Unlock() {
	d := l.held()
	if d.anyDue() {
		d.notifyDue()
	}
	d.mu.Unlock()
}

// UnlockOrCrash is Unlock for a defer statement. If the code under the lock has panicked, it
// crashes the program instead.
//
// Users' rules and jobs have their panics caught where they are called, so any other is a fault
// in this library, which leaves queues and counts half changed. A recover further up the stack,
// such as a job's or net/http's, would hide it, and jobs would then hang or be lost in silence.
func (l *Lock) UnlockOrCrash() {
	if recovered := recover(); recovered != nil {
		crash(recovered)
	}
	l.Unlock()
}

// crashOnPanic must be deferred. It is UnlockOrCrash without the unlocking.
func crashOnPanic() {
	if recovered := recover(); recovered != nil {
		crash(recovered)
	}
}

// crash ends the program. It panics on a new goroutine, where nothing can recover.
func crash(recovered any) {
	report := fmt.Sprintf("sluice: internal error: %v\n\n%s", recovered, debug.Stack())
	go func() { panic(report) }()
	select {}
}

// Await releases the lock until one of two channels is closed. Either may be nil.
func (l *Lock) Await(first, second <-chan struct{}) {
	l.Unlock()
	select {
	case <-first:
	case <-second:
	}
	l.Lock()
}

// held returns the domain whose mutex the caller holds, through whichever lock.
func (l *Lock) held() *domain { return l.domain.Load().root() }

// root follows the joins. The caller holds either joining or the root's mutex.
func (d *domain) root() *domain {
	for d.into != nil {
		d = d.into
	}
	return d
}

// WakeDue wakes the waiters that are due, without waiting for Unlock. It reports whether there
// were any.
func (l *Lock) WakeDue() bool {
	d := l.held()
	if !d.anyDue() {
		return false
	}
	d.notifyDue()
	return true
}

// Later has a listener called just before the lock is released. The caller may therefore be in the
// middle of a change that the listener must not see. Listeners are called in order.
func (l *Lock) Later(listener Listener) {
	d := l.held()
	d.due = append(d.due, listener)
}

// Last is Later for a listener that must see things settled. It is called only when no other is due.
func (l *Lock) Last(listener Listener) {
	d := l.held()
	d.last = append(d.last, listener)
}

func (d *domain) anyDue() bool { return len(d.due)+len(d.last) > 0 }

func (d *domain) notifyDue() {
	defer crashOnPanic()
	// A listener may add more, or come back here through WakeDue.
	for next := d.takeDue(); next != nil; next = d.takeDue() {
		next.Notify()
	}
}

// takeDue removes and returns the next listener to call, or nil.
func (d *domain) takeDue() (next Listener) {
	if d.nextDue < len(d.due) {
		next = d.due[d.nextDue]
		d.due[d.nextDue] = nil
		d.nextDue++
		return next
	}
	d.due = d.due[:0]
	d.nextDue = 0
	if n := len(d.last); n > 0 {
		next = d.last[n-1]
		d.last = slices.Delete(d.last, n-1, n)
	}
	return next
}

// joining is held by whoever locks two domains at once, so that no two callers can deadlock.
var joining sync.Mutex

// Join makes l, which must be bound, and other one lock. Neither may be held.
func (l *Lock) Join(other *Lock) error {
	mine := l.domain.Load()
	if other.domain.CompareAndSwap(nil, mine) || other.domain.Load() == mine {
		return nil
	}
	joining.Lock()
	defer joining.Unlock()
	root, child := mine.root(), other.domain.Load().root()
	if root == child {
		return nil
	}
	root.mu.Lock()
	defer root.mu.Unlock()
	child.mu.Lock()
	defer child.mu.Unlock()

	if child.bound && !sameClock(root.clock, child.clock) {
		return errors.New("one policy value is used with two different clocks")
	}
	// The heavier domain stays the root, which keeps the chains of joins short.
	if child.bound && child.weight >= root.weight {
		root, child = child, root
	}
	child.into = root
	root.weight += child.weight + 1
	root.latest = max(root.latest, child.latest)
	root.reviewers.addAll(child.reviewers)
	root.reporters.addAll(child.reporters)
	other.domain.Store(root)
	return nil
}

// Extend makes l guard what other does too. Neither may have been used.
func (l *Lock) Extend(other *Lock) { other.domain.Store(l.ensureDomain()) }

func sameClock(a, b clock.Clock) bool {
	if a != nil && !reflect.ValueOf(a).Comparable() {
		return reflect.TypeOf(a) == reflect.TypeOf(b)
	}
	return a == b
}

// set is a set that is made on first use.
type set[K comparable] map[K]struct{}

// include adds a member if in is true, and otherwise removes it.
func (s *set[K]) include(member K, in bool) {
	switch {
	case !in:
		delete(*s, member)
	case *s == nil:
		*s = set[K]{member: {}}
	default:
		(*s)[member] = struct{}{}
	}
}

func (s *set[K]) addAll(other set[K]) {
	for member := range other {
		s.include(member, true)
	}
}
