package sharedmap

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// MaxEntries bounds a map. The entries that were written longest ago make room for new ones.
	MaxEntries = 256

	// freshFor is how long after a call Refresh takes the copy to be up to date. It bounds both
	// the calls that a busy process makes, and how late it learns of another process's write.
	freshFor = 25 * time.Millisecond
)

// Entry is the value of one field. Its times are on the local clock.
type Entry struct {
	Value            string
	Written, Expires time.Time
}

// Map is one process's copy of a Redis hash. It is safe for concurrent use.
type Map struct {
	server *Server
	key    string

	mu      sync.Mutex       // guards the fields below
	stored  snapshot         // the hash as the server last sent it
	unsaved map[string]Entry // changes that the server has not confirmed, which override stored
	version uint64           // counts the times that stored was replaced
	readAt  time.Time        // when the latest call ended

	// call is the context of the call under way, or nil. It is done when that call ends or times
	// out. Calls go one at a time, so that an old reply cannot undo a newer write.
	call context.Context
}

// Get returns a field's entry, unless it has none or that has expired.
func (m *Map) Get(field string) (Entry, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e, changed := m.unsaved[field]
	if !changed {
		e = m.stored.entries[field]
	}
	if !time.Now().Before(e.Expires) {
		return Entry{}, false
	}
	return e, true
}

// All returns a copy of the entries that have not expired.
func (m *Map) All() map[string]Entry {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	all := map[string]Entry{}
	maps.Copy(all, m.stored.entries)
	maps.Copy(all, m.unsaved)
	maps.DeleteFunc(all, func(_ string, e Entry) bool { return !now.Before(e.Expires) })
	return all
}

// Version returns a number that changes whenever the server has sent new entries.
func (m *Map) Version() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.version
}

// Set gives a field a value that expires after life, so a life of 0 deletes it. The copy has the
// change at once, and the server has it after the next call. The field "stamp" is reserved.
//
// Set does nothing if MaxEntries other fields already wait to be saved, so that changes cannot
// pile up during an outage.
func (m *Map) Set(field, value string, life time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, replaces := m.unsaved[field]; !replaces && len(m.unsaved) >= MaxEntries {
		return
	}
	now := time.Now()
	m.unsaved[field] = Entry{Value: value, Written: now, Expires: now.Add(life)}
}

// Refresh brings the copy up to date, unless ctx ends first. Concurrent callers share one read.
func (m *Map) Refresh(ctx context.Context) {
	m.await(ctx, func() bool { return time.Since(m.readAt) >= freshFor })
}

// Flush waits until the server has the changes made so far, unless ctx ends first.
func (m *Map) Flush(ctx context.Context) {
	hasChanges := func() bool { return len(m.unsaved) > 0 }
	// A call that is already under way may have been sent before the latest change. The second
	// wait is for the call after it, which has that change.
	m.await(ctx, hasChanges)
	m.await(ctx, hasChanges)
}

// await waits for one call, if needed returns true. It joins the call under way, or starts one.
// During an outage it does not wait. needed runs under m.mu.
func (m *Map) await(ctx context.Context, needed func() bool) {
	m.mu.Lock()
	var call context.Context
	if needed() {
		m.startLocked()
		call = m.call
	}
	m.mu.Unlock()
	if call == nil || m.server.inOutage() {
		return
	}
	select {
	case <-ctx.Done():
	case <-call.Done():
		if errors.Is(call.Err(), context.DeadlineExceeded) {
			// The call itself may hang for much longer, so the outage is recorded here.
			m.server.recordCall(false)
		}
	}
}

// startLocked starts a call, unless one is under way or an outage forbids it. The call gets a
// goroutine of its own because it serves many callers, and because go-redis by default ignores
// a context while it waits for a reply.
func (m *Map) startLocked() {
	if m.call != nil {
		return
	}
	allowed := m.server.allowCall()
	if !allowed {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	m.call = ctx
	stamp := m.stored.stamp
	changes := maps.Clone(m.unsaved)
	go func() {
		defer cancel()
		snap, err := m.server.sync(ctx, m.key, stamp, changes)
		// An error that the server sends is no outage: it comes quickly, and may concern only this key.
		_, fromServer := errors.AsType[redis.Error](err)
		replied := err == nil || fromServer
		m.server.recordCall(replied && ctx.Err() == nil)
		m.finish(changes, snap, err)
	}()
}

// finish applies the outcome of the call that sent changes. snap is nil if the hash is unchanged.
func (m *Map) finish(changes map[string]Entry, snap *snapshot, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.call = nil
	m.readAt = time.Now()
	if err != nil {
		return
	}
	if snap != nil {
		m.stored = *snap
		m.version++
	}
	// A field that was set again during the call stays unsaved.
	maps.DeleteFunc(m.unsaved, func(field string, e Entry) bool { return changes[field] == e })
	if len(m.unsaved) > 0 {
		m.startLocked() // Whoever made those changes may have stopped waiting for them.
	}
}
