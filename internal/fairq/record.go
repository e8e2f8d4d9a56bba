package fairq

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

// This file keeps a pool's jobs away from a member that is broken. Such a member spends no quota and answers fast, so it
// always has the most room, and would otherwise take nearly every job.
//
// But a job's error may be the job's own fault, so failures count only as far as the other members do better:
//
//   - A member whose latest attempt failed waits its turn, however much room it has.
//   - A member is failing if its streak of failures is too long to be chance, at the rate at which another member fails.
//     It then rests between jobs, and gets no job's last retry.

const (
	// A streak is taken for chance if it is shorter than shortestStreak, or more likely than leastChance.
	shortestStreak = 5
	leastChance    = 1e-4

	// A failing member rests for half as long as its streak has lasted, within these bounds.
	shortestRest, longestRest = time.Second, 30 * time.Second

	// streakMemory is how long an idle key is kept for the sake of its streak.
	streakMemory = 10 * longestRest

	// These are about how many attempts make up each average.
	runTimeMemory, failureMemory = 8, 256
)

// Record is how jobs have fared on a member. The zero Record is that of a new one.
type Record struct {
	runTime time.Duration // of its recent attempts, on average

	lastChosen uint64 // from Tree.NextArrival; 0 if it never was
	chosenAt   quota.Instant
	passedOver int // how many jobs have gone to other members since

	attempts, failures float64 // recent ones
	streak             int     // how many of the latest attempts have failed in a row
	streakBegan        quota.Instant
}

// Outcome is what an attempt shows of its member.
type Outcome int

// An attempt is Inconclusive if it was cancelled, or refused for a quota.
const (
	Inconclusive Outcome = iota
	Succeeded
	Failed
)

// Ended tells the tree of an attempt on a member. The host must then dispatch.
func (t *Tree[J]) Ended(r *Record, took time.Duration, outcome Outcome) {
	r.runTime = cmp.Or(r.runTime, took)
	r.runTime += (took - r.runTime) / runTimeMemory
	if outcome == Inconclusive {
		return
	}
	const kept = 1 - 1.0/failureMemory
	r.attempts = r.attempts*kept + 1
	r.failures *= kept
	before := r.streak
	if outcome == Succeeded {
		r.streak = 0
	} else {
		r.failures++
		r.streak++
	}
	if r.streak == 1 {
		r.streakBegan = t.lock.Latest()
	}
	if r.streak != before { // this member, or another that is compared with it, may have ceased to be failing
		t.Reconsider()
	}
}

// Recovery returns for how much longer the record is worth keeping. r may be nil.
func (r *Record) Recovery(now quota.Instant) time.Duration {
	if r == nil || r.streak == 0 {
		return 0
	}
	return max(r.chosenAt.Add(streakMemory).Sub(now), 0)
}

// failureRate is Laplace's estimate, which is a half until an attempt has ended.
func (r *Record) failureRate() float64 { return (r.failures + 1) / (r.attempts + 2) }

// restsUntil returns when a failing member may have its next job.
func (r *Record) restsUntil() quota.Instant {
	rest := r.chosenAt.Sub(r.streakBegan) / 2
	return r.chosenAt.Add(min(max(rest, shortestRest), longestRest))
}

// waitsItsTurn reports whether a member should leave the next job to the others, if it is one of so many with room.
func (r *Record) waitsItsTurn(members int) bool { return r.streak > 0 && r.passedOver < members-1 }

// isFailing reports whether some other member shows that m's streak is m's own fault.
func (p *Pool[J]) isFailing(m *Member[J]) bool {
	if m.streak < shortestStreak {
		return false
	}
	for other := range p.Members {
		doesBetter := other.lastChosen != 0 && other.streak < m.streak/2
		if doesBetter && math.Pow(other.failureRate(), float64(m.streak)) < leastChance {
			return true
		}
	}
	return false
}
