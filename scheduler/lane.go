package scheduler

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// lane is the queue of a node that has jobs waiting at it or below it.
//
// A lane offers its parent one job: the best of its own and of those that its
// children offer. While a policy refuses that job, the lane is parked and offers
// none, so the job keeps its place and holds up nobody outside the lane.
type lane struct {
	node   *node
	parent *lane

	jobs    list.Line[job, inQueue]
	ownTurn uint64                    // the place of jobs among the children's turns
	offers  list.Line[lane, inOffers] // the children that offer a job
	below   list.List[lane, inBelow]  // every child

	// Its places in its parent.
	belowLinks list.Links[lane]
	offerSlot  int32
	offering   bool
	owed       bool // it stood aside only to ask a remote policy, so it keeps its turn
	rank       int64
	turn       uint64

	parkedFor  *job  // nil unless parked
	tracked    bool  // a tracker parked it, and promised nothing
	fault      error // what a policy last said was wrong, when it refused
	waiter     admit.Waiter
	savingSlot int32

	// No job here or below has an earlier deadline, or a shorter MaxWait.
	soonest  quota.Instant
	patience time.Duration
	reviewed quota.Instant // the longest wait that its jobs have been checked against
	paused   quota.Instant // likewise, the longest pause
}

type inOffers struct{}

func (inOffers) Slot(l *lane) *int32 { return &l.offerSlot }

type inBelow struct{}

func (inBelow) Links(l *lane) *list.Links[lane] { return &l.belowLinks }

func (s *Scheduler) openLaneLocked(n *node) *lane {
	l, ok := s.lanes.Get().(*lane)
	if !ok {
		l = new(lane)
	}
	l.node, n.lane, l.owed, l.fault = n, l, false, nil
	l.soonest, l.patience, l.reviewed, l.paused = quota.Forever, math.MaxInt64, quota.Always, quota.Always
	if n.parent != nil {
		if l.parent = n.parent.lane; l.parent == nil {
			l.parent = s.openLaneLocked(n.parent)
		}
		l.parent.below.Push(l)
	}
	return l
}

func (s *Scheduler) closeLaneLocked(l *lane) {
	l.waiter.Leave()
	if l.parent != nil {
		l.parent.below.Remove(l)
	} else {
		s.subscribeLocked(false)
		s.dearest = 0
	}
	l.node.lane, l.node, l.parent = nil, nil, nil
	s.lanes.Put(l)
}

// first returns the lane's own best job, or else the child that has a better one:
// by rank, then in turn.
func (l *lane) first() (own *job, child *lane, rank int64) {
	own, rank = l.jobs.Front()
	if l.offers.Len() == 0 {
		return own, nil, rank
	}
	child, childRank := l.offers.Front()
	// A child that came back to its turn is ahead only of those whose turn is later.
	if other := l.offers.Oldest(); childRank == 0 && other != nil && other.turn < child.turn {
		child = other
	}
	if own == nil || childRank > rank || childRank == rank && child.turn < l.ownTurn {
		return nil, child, childRank
	}
	return own, nil, rank
}

// best returns the job that the lane would offer, or nil.
func (l *lane) best() *job {
	for {
		own, child, _ := l.first()
		if child == nil {
			return own
		}
		l = child
	}
}

func (l *lane) stopped() bool { return l.parkedFor != nil || l.node.held }

// refreshLocked brings every offer from l up to the root into line with the queues.
// If served, the lanes have had their turn.
func (s *Scheduler) refreshLocked(l *lane, served bool) {
	for l != nil {
		if l.parkedFor != nil && l.parkedFor != l.best() {
			s.releaseLocked(l)
		}
		if served {
			if l.owed {
				s.asking.proved()
			}
			l.owed, l.fault = false, nil
		}
		parent, empty := l.parent, l.node.stage.Waiting == 0
		if parent != nil {
			s.reofferLocked(l, served)
		}
		if empty {
			s.closeLaneLocked(l)
		}
		l = parent
	}
}

// reofferLocked updates l's place among its parent's offers. It goes to the back
// when it has been served or has had nothing to offer, and otherwise keeps its turn.
func (s *Scheduler) reofferLocked(l *lane, served bool) {
	own, child, rank := l.first()
	offering, offers := (own != nil || child != nil) && !l.stopped(), &l.parent.offers
	keepsTurn := (l.offering || l.owed) && !served
	if l.offering && (!offering || served || rank != l.rank) {
		offers.Remove(l, &l.offerSlot)
		l.offering = false
		if !served && l.parkedFor == nil { // it may have kept its place on the strength of that offer
			s.mayStandAsideLocked(l)
		}
	}
	if !offering || l.offering {
		return
	}
	if l.offering, l.rank = true, rank; keepsTurn {
		offers.Restore(l, rank, l.turn)
	} else {
		l.turn = s.nextOrderLocked()
		offers.Push(l, &l.offerSlot, rank, l.turn)
	}
}

// explain adds to a timeout the fault, if any, that holds the lane.
func (l *lane) explain(err error) error {
	for l != nil && l.fault == nil {
		l = l.parent
	}
	if l == nil || !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %w", err, l.fault)
}

// each calls visit for l and every lane below it. visit must not close a lane.
func (l *lane) each(visit func(*lane)) {
	visit(l)
	for child := l.below.Front(); child != nil; child = l.below.Next(child) {
		child.each(visit)
	}
}
