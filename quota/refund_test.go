package quota_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/heaptest"
	"github.com/sluice/sluice/quota"
)

// history is all that a bucket has been charged and refilled. A refund lowers the cost of an
// old entry, and the debt is then worked out again from the beginning.
type history struct {
	entries []entry
	debt    int64
}

// entry is a refill and then a charge, both in the measure of a naiveBucket's debt.
type entry struct{ refill, cost int64 }

func (h *history) add(e entry) {
	h.entries = append(h.entries, e)
	h.debt = max(h.debt-e.refill, 0) + e.cost
}

func (h *history) refund(i int, n int64) {
	h.entries[i].cost -= n
	h.debt = 0
	for _, e := range h.entries {
		h.debt = max(h.debt-e.refill, 0) + e.cost
	}
}

// openTake is a take that may still be refunded.
type openTake struct {
	at    quota.Instant
	cost  int64
	entry int
}

// refundTrial plays the same takes and refunds on a bucket and on its history.
type refundTrial struct {
	bucket  bucket
	shape   naiveBucket
	history history
	now     quota.Instant
	open    []openTake
}

func (r *refundTrial) pass(ticks int) {
	r.shape.debt = r.history.debt
	for range ticks {
		r.shape.tick()
	}
	r.now += quota.Instant(ticks)
	r.history.add(entry{refill: r.history.debt - r.shape.debt})
}

func (r *refundTrial) charge(n int64) {
	if r.history.debt == 0 {
		r.shape.waited = 0
	}
	r.history.add(entry{cost: n * r.shape.scale})
}

func (r *refundTrial) take(n int64) {
	r.bucket.Take(r.now, n)
	r.open = append(r.open, openTake{r.now, n, len(r.history.entries)})
	r.charge(n)
}

func (r *refundTrial) refund(i int, n int64) {
	take := &r.open[i]
	take.cost -= n
	r.bucket.Refund(r.now, take.at, n)
	r.history.refund(take.entry, n*r.shape.scale)
}

func (r *refundTrial) finish(i int) {
	r.bucket.Finish(r.open[i].at)
	r.open = slices.Delete(r.open, i, i+1)
}

// agrees compares the debts, and the times that they take to be paid, which show fractions of a unit.
func (r *refundTrial) agrees(t *testing.T) bool {
	want := r.shape
	want.debt = r.history.debt
	steps := (want.debt + want.refill - 1) / want.refill
	wait := max(steps*want.interval-want.waited, 0)
	return assert.Equal(t, want.used(), r.bucket.Usage(r.now).Used) &&
		assert.EqualValues(t, wait, r.bucket.Ready(r.now, want.capacity)-r.now)
}

// step does one thing at random. It starts more jobs than it ends until crowd are open.
func (r *refundTrial) step(random *rand.Rand, crowd int) {
	r.pass(random.IntN(1 << random.IntN(5)))
	// A cost of about what has just come back keeps the debt wandering up and down.
	cost := random.Int64N(2 + 16*r.shape.refill/(r.shape.scale*r.shape.interval))
	switch {
	case random.IntN(10) == 0:
		r.bucket.Charge(r.now, cost)
		r.charge(cost)
	case random.IntN(2*crowd) >= len(r.open):
		r.take(cost)
	default:
		// Most jobs are short, and some stay open for most of the trial.
		i := len(r.open) - 1 - random.IntN(1+random.IntN(len(r.open)))
		r.refund(i, random.Int64N(r.open[i].cost+1))
		if random.IntN(4) > 0 {
			r.finish(i)
		}
	}
}

func TestARefundGivesExactlyWhatHindsightWould(t *testing.T) {
	eachBucket(t, func(t *testing.T, random *rand.Rand, now quota.Instant, b bucket, shape naiveBucket) {
		trial := refundTrial{bucket: b, shape: shape, now: now}
		crowd := 1 << random.IntN(7)
		for range 200 {
			trial.step(random, crowd)
			if !trial.agrees(t) {
				return
			}
		}
	})
}

func TestRefundsAreExactWithThousandsOfTakesOpen(t *testing.T) {
	pace, drip := new(quota.Pace), new(quota.Bucket)
	pace.Set(0, quota.Limit{Count: 3, Per: 7}, 10)
	drip.Set(0, 10, 7, 3)
	for _, trial := range []refundTrial{
		{bucket: pace, shape: naiveBucket{capacity: 10, scale: 7, refill: 3, interval: 1}},
		{bucket: drip, shape: naiveBucket{capacity: 10, scale: 1, refill: 3, interval: 7}},
	} {
		random := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			trial.step(random, 3000)
			require.True(t, trial.agrees(t))
		}
		assert.Greater(t, len(trial.open), 2000)
	}
}

func TestARefundSurvivesAChangeOfRate(t *testing.T) {
	const second = quota.Instant(time.Second)
	var p quota.Pace
	p.Set(0, quota.Limit{Count: 1, Per: time.Second}, 20)
	p.Take(0, 10)
	p.Take(7*second, 5) // the debt was down to 3
	p.Set(7*second, quota.Limit{Count: 7, Per: time.Hour}, 20)
	p.Refund(7*second, 0, 10)
	assert.EqualValues(t, 5, p.Usage(7*second).Used)
	p.Refund(7*second, 7*second, 5)
	assert.Zero(t, p.Usage(7*second).Used)
}

// The debt only rises here, so the refill wears no take's layer away.
func TestABucketsMemoryFollowsItsOpenTakes(t *testing.T) {
	const takes, kB = 100_000, 1 << 10
	var p quota.Pace
	p.Set(0, quota.Limit{Count: 1, Per: 1}, 10*takes)
	before := heaptest.Live()

	p.Take(0, 3)
	for now := quota.Instant(1); now < takes; now++ {
		p.Take(now, 3)
		p.Finish(now)
	}
	assert.Less(t, heaptest.Live()-before, int64(200*kB), "one take is open")
	debt := p.Usage(takes).Used
	p.Refund(takes, 0, 3)
	require.Equal(t, debt-2, p.Usage(takes).Used, "one of its three came back before the next take")

	for now := quota.Instant(takes); now < 2*takes; now++ {
		p.Take(now, 3)
	}
	assert.Less(t, heaptest.Live()-before, int64(2300*kB), "all are open")
	debt = p.Usage(2 * takes).Used
	p.Refund(2*takes, 0, 1)
	assert.Equal(t, debt, p.Usage(2*takes).Used, "joining layers never raises a cap")

	p.Finish(0)
	for now := quota.Instant(takes); now < 2*takes; now++ {
		p.Finish(now)
	}
	assert.Less(t, heaptest.Live()-before, int64(200*kB), "none is open")
	runtime.KeepAlive(&p)
}

// Each job is refunded in the order that it started, with a fixed number in flight.
func BenchmarkRefund(b *testing.B) {
	for name, inFlight := range map[string]quota.Instant{"10": 10, "1000": 1000, "30000": 30_000} {
		b.Run(name, func(b *testing.B) {
			var p quota.Pace
			p.Set(0, quota.Limit{Count: 1, Per: 1}, 1e18)
			var now quota.Instant
			for b.Loop() {
				p.Take(now, 5)
				if now >= inFlight {
					p.Refund(now, now-inFlight, 4)
					p.Finish(now - inFlight)
				}
				now++
			}
		})
	}
}
