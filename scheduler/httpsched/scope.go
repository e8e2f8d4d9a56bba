package httpsched

import "time"

// scope is a set of one account's requests: all of them, a group, a route, a URL or a
// single request, each inside the one before. A request waits in the bucket of the
// narrowest of its scopes that has one. The scope of all the requests always has one.
type scope struct {
	parent  *scope
	hash    uint64            // tells it from its siblings
	busy    map[uint64]*scope // the children that have a request under way, by hash
	request *requestState     // set only on the scope of a single request

	bucket      *bucket // nil if it uses its parent's
	quarantined bool    // it was given bucket because it was blamed for a setback
	served      bool    // it has had a good outcome
	counted     bool    // one of its responses has had counts; not kept for a group or a URL
	streak      streak

	// syncedEntry is, in a fleet, the hash of the assignment that this process last published
	// or adopted for the scope. An entry in Redis with another hash is news from another member.
	syncedEntry uint64

	// The rest are used only for a route.
	latency    latency
	confirmed  bool      // there is evidence, and not just a guess, that its bucket is the right one
	emptiedAt  time.Time // when one of its own responses last showed an empty quota
	probedFrom *bucket   // while it is being probed, the bucket that it left
	mayProbe   bool      // in a pool: a probe's request would not have to wait behind others
	fullProbes int       // how often a probe has left an empty bucket and found a full quota
}

// currentBucket returns the scope's own bucket, or else the one that it inherits.
func (s *scope) currentBucket() *bucket {
	for s.bucket == nil {
		s = s.parent
	}
	return s.bucket
}

// contains reports whether other is s, or lies inside it.
func (s *scope) contains(other *scope) bool {
	for other != nil && other != s {
		other = other.parent
	}
	return other == s
}

// markBusy notes that a child has a request under way. That keeps the child alive whatever
// the directory's cache drops, and lets its requests be found.
func (s *scope) markBusy(child *scope) {
	if s.busy == nil {
		s.busy = map[uint64]*scope{}
	}
	s.busy[child.hash] = child
}

// requests returns the scope's requests that are under way.
func (s *scope) requests() []*requestState { return s.appendRequests(nil) }

func (s *scope) appendRequests(requests []*requestState) []*requestState {
	if s.request != nil {
		return append(requests, s.request)
	}
	for _, child := range s.busy {
		requests = child.appendRequests(requests)
	}
	return requests
}
