package report

import (
	"sort"
	"time"
)

// Members is the members of a pool, which share one backlog.
type Members []Member

// Member is one member of a pool.
type Member struct {
	// Path has a target for each stage that the member does not share with its pool. All have the pool's backlog.
	Path []Target

	// After is the shortest wait for which the member is of any help.
	After time.Duration
}

// StartsWithin returns how many jobs the members can start in a time. It counts no more than the backlog for each.
func (ms Members) StartsWithin(d time.Duration) (jobs int) {
	for _, m := range ms {
		if d >= m.After {
			jobs += m.startsWithin(d)
		}
	}
	return jobs
}

func (m Member) startsWithin(d time.Duration) int {
	jobs := m.Path[0].Queued
	for i := range m.Path {
		target := &m.Path[i]
		if target.timeToAdmit(jobs) > d {
			jobs = sort.Search(jobs, func(started int) bool { return target.timeToAdmit(started+1) > d })
		}
	}
	return jobs
}

// timeToStart returns how long the members need to start a number of jobs, to within a millisecond. It is 0 if there are none.
func (ms Members) timeToStart(jobs int) time.Duration {
	if len(ms) == 0 || ms.StartsWithin(0) >= jobs {
		return 0
	}
	tooSoon, enough := time.Duration(0), horizon
	for enough-tooSoon > time.Millisecond {
		middle := tooSoon + (enough-tooSoon)/2
		if ms.StartsWithin(middle) >= jobs {
			enough = middle
		} else {
			tooSoon = middle
		}
	}
	return enough.Truncate(time.Millisecond)
}
