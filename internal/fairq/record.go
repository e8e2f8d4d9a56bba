package fairq

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// This file keeps a pool's jobs away from a member that is broken. Such a member spends no quota and answers fast, so it
// always has the most room, and would otherwise take nearly every job.
//
// But an error or a long wait may be the job's own fault, so these count only as far as another member does better:
//
//   - A member whose latest attempt failed, or that has fallen silent, waits its turn, however much room it has.
//   - A member is unreliable if it fails clearly more often than another. It is chosen last, and gets no job's last retry.
//   - A member is failing if its streak of failures is too long to be chance, if it is unreliable and mostly fails, or if
//     it is silent while another is not. It is treated as unreliable, and also rests between jobs.

const (
	// leastEvidence is how many attempts must have failed, or be unanswered, before a member is judged.
	leastEvidence = 5

	// A streak is put down to chance if it is more likely than leastChance. So is a difference between two rates of
	// failure that is below leastErrors standard errors, which is about as unlikely.
	leastChance = 1e-4
	leastErrors = 4

	// A member is silent once no attempt has ended for silentRuns times as long as attempts take, and for shortestRest.
	// One that has never answered gets less benefit of the doubt, since nothing limits how many jobs it takes meanwhile.
	silentRuns, silentRunsAtFirst = 10, 2

	// A failing member rests for half as long as its trouble has lasted, within these bounds.
	shortestRest, longestRest = time.Second, 30 * time.Second

	// grudge is how long a member's trouble keeps last retries away, and an idle key from being dropped. If only last
	// retries are waiting, one of them must in the end find out whether the member has mended.
	grudge = 10 * longestRest

	// These are about how many attempts make up each average.
	runTimeMemory, failureMemory = 8, 256
)

// Record is how jobs have fared on a member. The zero Record is that of a new one.
type Record struct {
	runTime time.Duration // of its recent attempts, on average

	lastChosen uint64 // from Tree.NextArrival; 0 if it never was
	chosenAt   quota.Instant
	passedOver int // how many jobs have gone to other members since

	attempts, failures    float64 // recent ones
	streak                int     // how many of the latest attempts have failed in a row
	successes             int     // how many have succeeded in a row
	streakBegan, failedAt quota.Instant

	running     int
	silentSince quota.Instant // when an attempt last ended, or else when the first of those running started
}

// Outcome is what an attempt shows of its member.
type Outcome int

// An attempt is Inconclusive if it was cancelled, or refused for a quota.
const (
	Inconclusive Outcome = iota
	Succeeded
	Failed
)

// Started tells of an attempt on the member.
func (r *Record) Started(now quota.Instant) {
	if r.running == 0 {
		r.silentSince = now
	}
	r.running++
}

// Ended tells the tree of an attempt on a member. The host must then dispatch.
func (t *Tree[J]) Ended(r *Record, took time.Duration, outcome Outcome) {
	now := t.lock.Latest()
	mayHaveBeenSilent := r.running >= leastEvidence && now.Sub(r.silentSince) > shortestRest
	r.running--
	r.silentSince = now
	r.runTime = cmp.Or(r.runTime, took)
	r.runTime += (took - r.runTime) / runTimeMemory
	before := r.streak
	mayHaveMended := outcome == Succeeded && r.successes == leastEvidence-1 && r.hasFailedEnough()
	if outcome != Inconclusive {
		r.count(now, outcome)
	}
	// This member, or one that is compared with it, may be judged otherwise now.
	if r.streak != before || mayHaveMended || mayHaveBeenSilent {
		t.Reconsider()
	}
}

func (r *Record) count(now quota.Instant, outcome Outcome) {
	const kept = 1 - 1.0/failureMemory
	r.attempts = r.attempts*kept + 1
	r.failures *= kept
	if outcome == Succeeded {
		r.streak = 0
		r.successes++
		return
	}
	r.failures++
	r.failedAt = now
	r.successes = 0
	r.streak++
	if r.streak == 1 {
		r.streakBegan = now
	}
}

// Recovery returns for how much longer the record is worth keeping. r may be nil.
func (r *Record) Recovery(now quota.Instant) time.Duration {
	if r == nil || r.failures == 0 {
		return 0
	}
	return max(r.failedAt.Add(grudge).Sub(now), 0)
}

// failureRate is Laplace's estimate, which is a half until an attempt has ended.
func (r *Record) failureRate() float64 { return (r.failures + 1) / (r.attempts + 2) }

// waitsItsTurn reports whether a member should leave the next job to the others, if it is one of so many with room.
// That also gives the others the jobs by which to judge it.
func (r *Record) waitsItsTurn(now quota.Instant, members int) bool {
	return r.passedOver < members-1 && (r.streak > 0 || r.isSilent(now, r.runTime))
}

// health is a judgement on a member. The zero health is that of a sound one.
type health struct {
	isUnreliable, isFailing bool

	restsUntil       quota.Instant // if it is failing
	takesLastRetries quota.Instant // from when, if it is either
}

// IsFailing reports whether a member of the pool gets only a job now and then.
func (p *Pool[J]) IsFailing(m *Member[J], now quota.Instant) bool {
	return p.newJudge(now).healthOf(m).isFailing
}

// TakesLastRetries reports whether a member of the pool may have a job that has no attempt to spare.
func (p *Pool[J]) TakesLastRetries(m *Member[J], now quota.Instant) bool {
	return now >= p.newJudge(now).healthOf(m).takesLastRetries
}

// mostCompared is how many members a member is compared with. To compare each with all would take quadratic time, and
// one that does no worse than the soundest seldom does worse than the rest.
const mostCompared = 8

// judge compares a pool's members at one moment.
type judge[J Job[J]] struct {
	pool     *Pool[J]
	now      quota.Instant
	soundest []*Member[J] // nil until they are needed
}

func (p *Pool[J]) newJudge(now quota.Instant) *judge[J] { return &judge[J]{pool: p, now: now} }

// soundestMembers returns those that fail least, of the members that have had a job. Silent ones come last.
func (jd *judge[J]) soundestMembers() []*Member[J] {
	if jd.soundest != nil {
		return jd.soundest
	}
	now := jd.now
	trouble := func(m *Member[J]) float64 { return float64(bit(m.isSilent(now, m.runTime))) + m.failureRate() }
	tried := slices.DeleteFunc(slices.Concat(jd.pool.tiers...), func(m *Member[J]) bool { return m.lastChosen == 0 })
	slices.SortFunc(tried, func(a, b *Member[J]) int { return cmp.Compare(trouble(a), trouble(b)) })
	jd.soundest = tried[:min(len(tried), mostCompared)]
	return jd.soundest
}

// healthOf compares a member with the soundest of the others.
func (jd *judge[J]) healthOf(m *Member[J]) (h health) {
	now := jd.now
	h.takesLastRetries = quota.Always
	if !m.hasFailedEnough() && !m.isSilent(now, m.runTime) {
		return h
	}
	var isSilent bool
	for _, other := range jd.soundestMembers() {
		if other == m {
			continue
		}
		isWorse := m.failsMoreThan(other.Record)
		mostlyFails := isWorse && m.failureRate() > 0.5 && m.successes < leastEvidence
		usualTime := max(m.runTime, other.runTime)
		isSilent = isSilent || other.attempts > 0 && m.isSilent(now, usualTime) && !other.isSilent(now, usualTime)
		h.isFailing = h.isFailing || isSilent || mostlyFails || m.hasStreakUnlike(other.Record)
		h.isUnreliable = h.isUnreliable || isWorse || h.isFailing
	}

	began, latest := m.streakBegan, m.failedAt
	if isSilent {
		began, latest = m.silentSince, m.chosenAt
	} else if m.streak == 0 { // it may be mending
		began = m.chosenAt
	}
	if h.isUnreliable {
		h.takesLastRetries = latest.Add(grudge)
	}
	rest := m.chosenAt.Sub(began) / 2
	h.restsUntil = m.chosenAt.Add(min(max(rest, shortestRest), longestRest))
	return h
}

func (r *Record) hasFailedEnough() bool { return math.Round(r.failures) >= leastEvidence }

func (r *Record) isSilent(now quota.Instant, usualTime time.Duration) bool {
	silence, runs := now.Sub(r.silentSince), time.Duration(silentRuns)
	if r.attempts == 0 {
		runs = silentRunsAtFirst
	}
	return r.running >= leastEvidence && silence > shortestRest && silence/runs > usualTime
}

// hasStreakUnlike reports whether r's streak is too long to be chance, at the rate at which the other fails.
func (r *Record) hasStreakUnlike(other *Record) bool {
	standsOut := r.streak >= leastEvidence && other.streak < r.streak/2
	return standsOut && math.Pow(other.failureRate(), float64(r.streak)) < leastChance
}

// failsMoreThan is the usual test of whether two proportions differ.
func (r *Record) failsMoreThan(other *Record) bool {
	if other.attempts == 0 || !r.hasFailedEnough() {
		return false
	}
	pooled := (r.failures + other.failures) / (r.attempts + other.attempts)
	standardError := math.Sqrt(pooled * (1 - pooled) * (1/r.attempts + 1/other.attempts))
	return r.failures/r.attempts-other.failures/other.attempts > leastErrors*standardError
}
