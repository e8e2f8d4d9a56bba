package jobctx

import (
	"sync"
	"unsafe"
	"weak"
)

// follower is a channel to close or a func to call. It may follow several sources.
type follower interface {
	act()

	// dead reports whether acting is known to have no effect any more.
	dead() bool

	// weakened returns the follower in a form that does not keep a channel from being collected.
	weakened() follower
}

// channel is a context's Done channel.
type channel chan struct{}

func (c channel) act()       { closeOnce(c) }
func (c channel) dead() bool { return false }

func (c channel) weakened() follower {
	object := *(**channelObject)(unsafe.Pointer(&c))
	return weakChannel(weak.Make(object))
}

// weakChannel is a Done channel that is dead once nobody else holds it.
//
// The weak pointer must be to the channel itself, and not to its context, because a goroutine that is blocked
// on the channel may hold nothing else. Package weak takes only pointers, hence the conversions to and from
// channelObject. They are the only use of package unsafe in the library.
type weakChannel weak.Pointer[channelObject]

// channelObject stands for the heap object that a channel value points to.
type channelObject byte

func (w weakChannel) value() channel {
	object := weak.Pointer[channelObject](w).Value()
	return *(*channel)(unsafe.Pointer(&object))
}

func (w weakChannel) act() {
	if c := w.value(); c != nil {
		c.act()
	}
}

func (w weakChannel) dead() bool         { return w.value() == nil }
func (w weakChannel) weakened() follower { return w }

// closing makes the test and the close in closeOnce one step. A lock for each channel would cost
// every job an allocation, and this one is taken only when a context ends.
var closing sync.Mutex

// closeOnce closes a channel unless another source has.
func closeOnce(done chan struct{}) {
	closing.Lock()
	defer closing.Unlock()
	select {
	case <-done:
	default:
		close(done)
	}
}

// callback is a func that is either called once or stopped. Stopping it does not search its
// sources, which drop it when they are next pruned.
type callback struct {
	mu sync.Mutex
	f  func() // nil once it has been started or stopped
}

func (c *callback) take() func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.f
	c.f = nil
	return f
}

func (c *callback) weakened() follower { return c }

func (c *callback) dead() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.f == nil
}

// act calls the func on a goroutine of its own, since whoever ends a source may hold locks.
func (c *callback) act() {
	if f := c.take(); f != nil {
		go f()
	}
}

// stop reports whether it kept the func from being called.
func (c *callback) stop() bool { return c.take() != nil }
