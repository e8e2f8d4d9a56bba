package fairq

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// This file asks a pool's members about a job, and chooses among those that agree.

// answers is what a pool's members have said about the job that was last checked, and about any behind it that they
// were then offered. The tree keeps it for the step that follows: Choose if a member agreed, and otherwise block.
type answers[J Job[J]] struct {
	agreed []*Member[J]

	// heldElsewhere is the members that have not refused. The refusal came from a policy above the pool, or a remote
	// policy's server has yet to reply.
	heldElsewhere []*Member[J]

	// busy is the members that have no room yet. Each is kept for the job that it refused, and is offered no other.
	busy []busyMember[J]

	// worthLookingFurther means that some member may take a job from further back: a fallback, or one that could never
	// take this job.
	worthLookingFurther bool

	lookAgainAt quota.Instant // when a member that was kept from a last retry may have one
}

type busyMember[J Job[J]] struct {
	*Member[J]
	job     J
	refusal admit.Refusal
}

func (a *answers[J]) reset() {
	clear(a.busy)
	*a = answers[J]{agreed: a.agreed[:0], heldElsewhere: a.heldElsewhere[:0], busy: a.busy[:0], lookAgainAt: quota.Forever}
}

// refusalBy returns the refusal of a busy member that has n, or nil.
func (a *answers[J]) refusalBy(n *Node[J]) *admit.Refusal {
	for i := range a.busy {
		if a.busy[i].Node == n {
			return &a.busy[i].refusal
		}
	}
	return nil
}

// soonestFor returns the earliest time that is named by the busy members which refused j, and whether there are any.
func (a *answers[J]) soonestFor(j J) (at quota.Instant, found bool) {
	at = quota.Forever
	for _, m := range a.busy {
		if m.job == j {
			at = min(at, m.refusal.At)
			found = true
		}
	}
	return at, found
}

// heldAt returns a refusal that comes from no policy, and lasts until a time, which may be Forever.
func heldAt(stage *admit.Stage, reason string, until quota.Instant) admit.Refusal {
	return admit.Refusal{Verdict: quota.Verdict{Answer: quota.NotYet, At: until}, Stage: stage, Reason: reason}
}

// askMember checks a job at a member, and leaves any refusal in the tree's denial.
func (t *Tree[J]) askMember(j J, m *Member[J], now quota.Instant) (agrees bool) {
	agrees = t.checkAt(j, m.Node, now)
	if at := m.Node.suspendedAt(); at != nil && t.denial.Hold.Answer != quota.Never {
		t.denial.Hold = heldAt(&at.Stage, "manual pause", quota.Forever)
		return false
	}
	return agrees
}

// avoidIfFailing follows askMember. If j should not go to the member because that is unreliable or failing, it puts a refusal in the
// tree's denial.
func (t *Tree[J]) avoidIfFailing(j J, m *Member[J], jd *judge[J]) (avoided bool) {
	h, now := jd.healthOf(m), jd.now
	if t.denial.Hold.Answer == quota.Never || !h.isUnreliable {
		return false
	}
	options := j.Options()
	isBorrowed := func(l admit.Link) bool { return slices.Contains(options.Slotless, l.Meter) }
	switch {
	case slices.ContainsFunc(m.Node.Links(), isBorrowed): // its parent waits in that slot, and could otherwise hang
		return false
	case options.LastRetry && now < h.takesLastRetries:
		t.answers.lookAgainAt = min(t.answers.lookAgainAt, h.takesLastRetries)
		t.denial.Hold = admit.Refusal{Verdict: quota.Verdict{Answer: quota.Never}}
	case h.isFailing && now < h.restsUntil:
		t.denial.Hold = heldAt(&m.Node.Stage, "failing member", h.restsUntil)
	default:
		return false
	}
	return true
}

// noteAnswer adds what a member has just said to the answers.
func (t *Tree[J]) noteAnswer(j J, m *Member[J], agrees bool) {
	a, hold := &t.answers, &t.denial.Hold
	switch {
	case agrees:
		a.agreed = append(a.agreed, m)
	case hold.Answer == quota.Never:
		a.worthLookingFurther = true
	case hold.Answer == quota.Pending, j.Node().Passes(hold.Stage):
		a.heldElsewhere = append(a.heldElsewhere, m)
	default:
		a.busy = append(a.busy, busyMember[J]{m, j, *hold})
	}
}

// prospects is whether and when any member could take a job.
type prospects struct {
	possible        int           // how many did not answer Never, counting those that were avoided for failing
	shortestCertain admit.Refusal // the wait that none of those can beat
	refusalForEver  admit.Refusal // one member's Never, to report if none is possible

	onlyFailing bool // whether failing members were avoided, and no other could ever take it
}

// askMembers begins the answers for a job. Only an ordinary member can agree here, since a fallback's answer depends on
// the queue. But the job is hopeless only if it is so at the fallbacks too.
func (t *Tree[J]) askMembers(j J, now quota.Instant, avoidFailing bool) (p prospects) {
	t.answers.reset()
	var anyAvoided, anyOther bool
	jd := j.Pool().newJudge(now)
	for m := range j.Pool().Members {
		agrees := t.askMember(j, m, now)
		avoided := avoidFailing && t.avoidIfFailing(j, m, jd)
		anyAvoided = anyAvoided || avoided
		if m.Fallback {
			t.answers.worthLookingFurther = true
		} else {
			t.noteAnswer(j, m, agrees && !avoided)
		}
		if t.denial.Hold.Answer == quota.Never && !avoided {
			p.refusalForEver = t.denial.Hold
			continue
		}
		anyOther = anyOther || !avoided
		if p.possible == 0 || endsSooner(&t.denial.Certain, &p.shortestCertain) {
			p.shortestCertain = t.denial.Certain
		}
		p.possible++
	}
	p.onlyFailing = anyAvoided && !anyOther
	return p
}

var errEmptyPool = errors.New("the pool has no members")

// checkPool is check for a job that has a pool.
func (t *Tree[J]) checkPool(j J, now quota.Instant) bool {
	p := t.askMembers(j, now, true)
	if p.onlyFailing {
		p = t.askMembers(j, now, false)
	}
	if j.Pool().ExpectsMember {
		p.possible++
		p.shortestCertain = admit.Refusal{}
	}

	switch {
	case len(t.answers.agreed) > 0:
	case p.possible > 0:
		t.explainAnswers(j, now)
	case p.refusalForEver.Answer == quota.Never:
		t.denial.Hold = p.refusalForEver
	default:
		t.denial.Hold = heldAt(&targetOf(j).Stage, "pool", quota.Forever)
		t.denial.Hold.Err = errEmptyPool
	}
	t.denial.Certain = p.shortestCertain
	return len(t.answers.agreed) > 0
}

// endsSooner compares two certain waits. One whose answer is Yes is no wait at all.
func endsSooner(a, b *admit.Refusal) bool {
	return b.Answer != quota.Yes && (a.Answer == quota.Yes || a.At < b.At)
}

// explainAnswers sets the tree's hold to what j must wait for, now that no member has agreed.
func (t *Tree[J]) explainAnswers(j J, now quota.Instant) {
	if len(t.answers.heldElsewhere) > 0 {
		// Only one member's server is asked at a time, since each would set a grant aside for the job.
		t.askMember(j, t.mostSpare(j, t.answers.heldElsewhere), now)
		return
	}
	t.denial.Hold = heldAt(&targetOf(j).Stage, "pool", quota.Forever)
	for i, busy := range t.answers.busy {
		if i == 0 || busy.refusal.At < t.denial.Hold.At {
			t.denial.Hold = busy.refusal
		}
	}
}

// Choose returns the member at which to charge a job that has just been found free to start. No other job may have been
// checked since.
func (t *Tree[J]) Choose(j J) *Member[J] {
	chosen := t.mostSpare(j, t.answers.agreed)
	t.answers.reset()
	for m := range j.Pool().Members {
		m.passedOver++
	}
	chosen.passedOver = 0
	chosen.lastChosen = t.NextArrival()
	chosen.chosenAt = t.lock.Latest()
	return chosen
}

// mostSpare returns the member that has room for the most jobs like j, leaving out those that are unreliable or
// wait their turn, unless all do.
func (t *Tree[J]) mostSpare(j J, members []*Member[J]) (best *Member[J]) {
	if len(members) == 1 {
		return members[0]
	}
	now := t.lock.Latest()
	jd := j.Pool().newJudge(now)
	var most admit.Spare
	for _, m := range members {
		var spare admit.Spare // none
		if !m.waitsItsTurn(now, len(members)) && !jd.healthOf(m).isUnreliable {
			spare = m.Node.Spare(now, j.Options().Costs, &targetOf(j).Stage)
		}
		order := compareSpare(spare, most)
		if best == nil || order > 0 || order == 0 && m.lastChosen < best.lastChosen { // equals take turns
			best, most = m, spare
		}
	}
	return best
}

// compareSpare orders members by how many jobs they have room for. Equal gates can hide a difference between quotas, so
// the requests that are left break a tie, if both are known.
func compareSpare(a, b admit.Spare) int {
	if a.Jobs != b.Jobs || math.IsInf(max(a.Requests, b.Requests), 1) {
		return cmp.Compare(a.Jobs, b.Jobs)
	}
	return cmp.Compare(a.Requests, b.Requests)
}
