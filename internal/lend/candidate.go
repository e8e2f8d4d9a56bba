package lend

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// queuedJobs is those of a wait's many jobs that are queued, in groups by stage. The jobs of one stage mostly share their
// fate, so a group that is held costs one question however long it is.
type queuedJobs struct {
	groups  list.List[stageGroup, groupLinks] // oldest first
	byStage map[*admit.Stage]*stageGroup
}

type stageGroup struct {
	stage *admit.Stage
	jobs  list.List[link, linksInGroup] // oldest first
	links list.Links[stageGroup]
}

type (
	groupLinks   struct{}
	linksInGroup struct{}
)

func (groupLinks) Links(g *stageGroup) *list.Links[stageGroup] { return &g.links }
func (linksInGroup) Links(l *link) *list.Links[link]           { return &l.inGroup }

func (q *queuedJobs) add(l *link) {
	stage := l.party.job.Stage()
	l.group = q.byStage[stage]
	if l.group == nil {
		l.group = &stageGroup{stage: stage}
		if q.byStage == nil {
			q.byStage = map[*admit.Stage]*stageGroup{}
		}
		q.byStage[stage] = l.group
		q.groups.Push(l.group)
	}
	l.group.jobs.Push(l)
}

// remove does nothing if the job is not in a group.
func (q *queuedJobs) remove(l *link) {
	group := l.group
	if group == nil {
		return
	}
	l.group = nil
	group.jobs.Remove(l)
	if group.jobs.Front() == nil {
		q.groups.Remove(group)
		delete(q.byStage, group.stage)
	}
}

// setCandidate ends the loan of the former candidate, if that has yet to start.
func (w *Wait) setCandidate(p *Party) {
	former := w.pass.candidate
	w.pass.candidate = p
	if former != nil && former != p {
		w.endLoanIfArranger(former)
	}
}

// lookAhead is how many of a wait's queued jobs have their priorities compared, to bound the time that a pass takes.
const lookAhead = 256

// chooseCandidate returns the awaited job that a loan would start soonest, or nil if none is queued. Among equals
// it prefers a higher priority, and then the older. If none could start now, the wait listens for the end of
// each obstacle, since any job may turn out to be first.
func (w *Wait) chooseCandidate() (best *Party) {
	if p := w.only.party; p != nil && p.phase == queued {
		return p
	}
	var (
		now       = w.s.Lock.Latest()
		bestAt    quota.Instant
		obstacles []obstacle
		compared  int
	)
	groups := &w.queued.groups
	for group := groups.Front(); group != nil; group = groups.Next(group) {
		p, count := group.highestPriority(lookAhead - compared)
		compared += count
		o := w.obstacleTo(p)
		obstacles = append(obstacles, o)
		if best == nil || o.until < bestAt || o.until == bestAt && p.ownRank() > best.ownRank() {
			best, bestAt = p, o.until
		}
		if bestAt <= now && compared >= lookAhead {
			break
		}
	}
	if len(obstacles) > 1 && bestAt > now {
		for _, o := range obstacles {
			w.passAgainBy(o.until)
			if o.eased != nil {
				w.listenFor(o.eased)
			}
		}
	}
	return best
}

// highestPriority returns the best of the group's oldest jobs, and how many it compared: at least 1, and otherwise up to most.
func (g *stageGroup) highestPriority(most int) (best *Party, compared int) {
	for l := g.jobs.Front(); l != nil && compared < max(most, 1); l = g.jobs.Next(l) {
		compared++
		if best == nil || l.party.ownRank() > best.ownRank() {
			best = l.party
		}
	}
	return best, compared
}

// obstacle is what would still hold a job if it were lent every slot that a lender has.
type obstacle struct {
	until quota.Instant // the present if nothing would
	eased *admit.Signal // raised when it may end sooner; may be nil
}

func (w *Wait) obstacleTo(p *Party) (o obstacle) {
	var lendable []*admit.Meter
	for m := range p.job.Stage().SlotMeters {
		for lender := range w.lendersOf(p) {
			if lender.job.Stage().Has(m) {
				lendable = append(lendable, m)
				break
			}
		}
	}
	o.until, o.eased = p.job.ReadyAt(lendable)
	return o
}
