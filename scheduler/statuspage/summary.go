package statuspage

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/scheduler"
)

// These bound the lists of a Status.
const (
	maxEndpoints = 200
	maxParts     = 50
	maxQuotas    = 200
	maxProblems  = 20
)

// summary turns one snapshot into a Status.
type summary struct {
	locator
	stats scheduler.Stats

	endpoints, parts []*row
	partAt           map[Place]*row
	quotas           quotaList
	problems         []Problem
	partial          bool
}

// row is a Queue that has yet to get its sentence, which depends on the whole tree.
type row struct {
	Queue
	hold *scheduler.Hold
}

func summarize(stats scheduler.Stats) Status {
	s := &summary{
		locator:  locator{names: map[string]string{}},
		stats:    stats,
		partAt:   map[Place]*row{},
		quotas:   newQuotaList(stats.Time),
		problems: []Problem{},
	}
	if stats.DroppedEvents > 0 {
		s.addProblem(Place{}, fmt.Sprintf("observers were too slow for %d events", stats.DroppedEvents))
	}
	if stats.ObserverPanics > 0 {
		s.addProblem(Place{}, fmt.Sprintf("observers panicked on %d events", stats.ObserverPanics))
	}
	s.visit(&stats.TargetStats, nil)

	var whole row
	whole.add(&stats.TargetStats)
	status := Status{
		Time:      stats.Time,
		Queue:     s.finish(&whole),
		Endpoints: s.busiest(s.endpoints, maxEndpoints),
		Parts:     s.busiest(s.parts, maxParts),
		Quotas:    s.quotas.fullest(maxQuotas),
		History:   slices.Clone(stats.History), // the snapshot may be shared with other readers
		Problems:  s.problems,
	}
	// This comes last, since busiest sets s.partial when it cuts a list.
	status.Partial = s.partial || len(s.quotas.views) > maxQuotas
	return status
}

// visit takes in t, which is at path, and the targets below it.
func (s *summary) visit(t *scheduler.TargetStats, path []string) {
	at := s.locate(path)
	s.addRows(t, path, at)
	s.quotas.addTarget(t, at)
	for _, p := range t.Policies {
		if p.Fault != "" {
			s.addProblem(at.place(), faultText(p.Fault))
		}
	}
	s.partial = s.partial || t.KeyCount > len(t.Keys)
	for _, below := range [][]scheduler.TargetStats{t.Children, t.Keys} {
		for i := range below {
			s.visit(&below[i], append(path, below[i].Name))
		}
	}
}

// addRows counts t as an endpoint or a part, if it is one. A tenant has a target under each of an HTTP
// client's buckets, and those make one part.
func (s *summary) addRows(t *scheduler.TargetStats, path []string, at location) {
	if len(path) == 1 {
		endpoint := &row{Queue: Queue{Place: at.place()}}
		endpoint.add(t)
		s.endpoints = append(s.endpoints, endpoint)
	}
	if len(path) <= 1 || !isPart(t, at) {
		return
	}
	place := at.place()
	if s.partAt[place] == nil {
		s.partAt[place] = &row{Queue: Queue{Place: place}}
		s.parts = append(s.parts, s.partAt[place])
	}
	s.partAt[place].add(t)
}

// isPart reports whether a target has had jobs, and is more than a heading for those below it.
func isPart(t *scheduler.TargetStats, at location) bool {
	unused := t.Queued+t.Running == 0 && t.Finished+t.Failed+t.Refused == 0
	holdsClients := t.Name == "http" && len(t.Children) > 0
	if unused || holdsClients || t.KeyCount > 0 {
		return false
	}
	return at.level == userLevel || at.level == accountLevel || at.level == tenantLevel
}

// addProblem notes a fault once for each endpoint, since one outage of Redis shows in every policy.
func (s *summary) addProblem(at Place, text string) {
	known := slices.ContainsFunc(s.problems, func(p Problem) bool { return p.Endpoint == at.Endpoint && p.Text == text })
	if !known && len(s.problems) < maxProblems {
		s.problems = append(s.problems, Problem{Place: at, Text: text})
	}
}

func (r *row) add(t *scheduler.TargetStats) {
	r.Queued += t.Queued
	r.Running += t.Running
	r.Finished += t.Finished
	r.Failed += t.Failed
	r.Retried += t.Retried
	r.Refused += t.Refused
	r.QueueEnds = later(r.QueueEnds, t.BacklogEnds)
	r.hold = cmp.Or(r.hold, t.Hold)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (s *summary) finish(r *row) Queue {
	if r.hold != nil {
		r.Cause, r.Waiting = s.explain(r.hold)
	}
	if r.hold != nil && !r.QueueEnds.IsZero() {
		r.QueueEnds = later(r.QueueEnds, r.hold.Until) // the estimate knows nothing of a Tracker's guesses
	}
	return r.Queue
}

// busiest returns at most n rows. They are in order of name, so that they stay put on the page.
func (s *summary) busiest(rows []*row, n int) []Queue {
	if len(rows) > n {
		slices.SortStableFunc(rows, func(a, b *row) int {
			return cmp.Or(cmp.Compare(b.Queued+b.Running, a.Queued+a.Running), cmp.Compare(b.Finished, a.Finished))
		})
		rows = rows[:n]
		s.partial = true
	}
	queues := make([]Queue, len(rows))
	for i, r := range rows {
		queues[i] = s.finish(r)
	}
	slices.SortStableFunc(queues, func(a, b Queue) int { return comparePlaces(a.Place, b.Place) })
	return queues
}
