package httpsched

import "time"

// scope is a set of one account's requests: all of them, a group, a route, a URL or a
// single request, each inside the one before. A request waits in the bucket of the
// narrowest of its scopes that has one.
type scope struct {
	parent *scope
	hash   uint64
	busy   map[uint64]*scope // the children that have a request under way
	visit  *visit            // set on the scope of a single request

	bucket  *bucket
	apart   bool // it has that bucket because it was blamed
	served  bool // it has had a good answer
	counted bool // it has had counts
	sure    bool // there is evidence that it shares its bucket's quota
	trouble trouble
	probedFrom *bucket
}

// home returns the bucket where the scope's requests wait, unless a narrower one says otherwise.
func (s *scope) home() *bucket {
	for s.bucket == nil {
		s = s.parent
	}
	return s.bucket
}

// visits yields the requests under way in the scope. If inherited, it leaves out the
// narrower scopes that have a bucket of their own.
func (s *scope) visits(inherited bool) func(yield func(*visit) bool) {
	return func(yield func(*visit) bool) { s.walk(inherited, yield) }
}

func (s *scope) walk(inherited bool, yield func(*visit) bool) bool {
	if s.visit != nil {
		return yield(s.visit)
	}
	for _, child := range s.busy {
		if (!inherited || child.bucket == nil) && !child.walk(inherited, yield) {
			return false
		}
	}
	return true
}

// trouble is a run of setbacks with no good answer among them. A setback is a refusal
// or a failure.
type trouble struct {
	count   int
	rounds int
	probes int
	first time.Time
	since   time.Time // the first was heard
	sent    time.Time // the request that drew the latest
	heard   time.Time // and its answer
	resumes time.Time // the end of the wait that it named, or heard

	url, route           uint64 // of the first
	manyURLs, manyRoutes bool   // some later one differed

	refused, unavailable bool // as in the report of the latest

	// strikes counts the times that other requests were served between two setbacks.
	// They show that the trouble lies with this scope, and not with a wider one.
	passed int
	strikes int
}

// add notes a setback. It forgets a run that nobody has been waiting on.
func (t *trouble) add(v *visit, a *answer) {
	if t.count == 0 || v.began.Sub(t.resumes) > patience {
		*t = trouble{first: a.heard, since: a.heard, url: v.url.hash, route: v.route.hash}
	}
	if t.count > 0 && a.sent.After(t.heard) && v.servedSince(t, a) {
		t.passed++
		if a.held < probeSilence && !v.route.home().lastRun.After(t.heard) {
			t.strikes++
		} else if a.held >= probeSilence {
			t.since = a.heard // it was waiting its turn, and not failing
		}
	}
	t.count++
	if a.sent.After(t.heard) {
		t.rounds++
	}
	t.refused, t.unavailable = a.report.Throttled, a.report.Unavailable
	t.sent, t.heard, t.resumes = a.sent, a.heard, a.heard.Add(a.wait())
	t.manyURLs = t.manyURLs || t.url != v.url.hash
	t.manyRoutes = t.manyRoutes || t.route != v.route.hash
}

// end ends the run for a good answer, unless its request was sent before the latest
// setback's, and so says nothing of what has happened since.
func (t *trouble) end(a *answer) (ended bool) {
	if t.count == 0 || a.sent.Before(t.sent) {
		t.since = a.heard
		return false
	}
	*t = trouble{}
	return true
}
