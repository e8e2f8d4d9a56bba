package redispolicy

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/quota"
)

// model is one of package quota's counters.
type model struct {
	spec   counterSpec
	ready  func(now quota.Instant, n int64) quota.Instant
	take   func(now quota.Instant, n int64)
	refund func(now, since quota.Instant, n int64)
}

type windowCounter interface {
	Ready(now quota.Instant, n int64) quota.Instant
	Take(now quota.Instant, c *quota.Claim)
	Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool
}

func windowModel(limit quota.Limit, w windowCounter) model {
	return model{
		spec:  newSpec("windows", "", quota.Usage{Limit: limit, Capacity: limit.Count}),
		ready: w.Ready,
		take: func(now quota.Instant, n int64) {
			w.Ready(now, 0)
			w.Take(now, &quota.Claim{Cost: n, Sent: now, Seen: now})
		},
		refund: func(now, since quota.Instant, n int64) {
			w.Update(now, &quota.Claim{Start: since, Sent: since, Seen: since}, &quota.Event{Kind: quota.Settled, Change: -n})
		},
	}
}

func randomModel(t *testing.T, r *rand.Rand, kind string) model {
	scale := []int64{5, 300, 1e9}[r.IntN(3)]
	capacity := 1 + r.Int64N(scale)
	limit := quota.Limit{Count: capacity, Per: time.Duration(1+r.Int64N([]int64{5e3, 5e6, 5e11}[r.IntN(3)])) * time.Microsecond}
	refill := quota.Limit{Count: 1 + capacity/8 + r.Int64N(scale), Per: limit.Per}
	switch kind {
	case "rate":
		p := new(quota.Pace)
		p.Set(quota.Always, refill, capacity)
		return model{newSpec(kind, "", p.Usage(0)), p.Ready, p.Take, p.Refund}
	case "drip":
		b := new(quota.Bucket)
		b.Set(quota.Always, capacity, refill.Per, refill.Count)
		return model{newSpec(kind, "", b.Usage(0)), b.Ready, b.Take, b.Refund}
	case "rolling":
		w := new(quota.Rolling)
		w.Set(limit, 0)
		return windowModel(limit, w)
	case "calendar":
		zone, err := time.LoadLocation("America/New_York")
		require.NoError(t, err)
		limit.Calendar, limit.Per = zone, []time.Duration{time.Hour, 24 * time.Hour, 7 * 24 * time.Hour}[r.IntN(3)]
	case "month":
		zone, err := time.LoadLocation("Europe/London")
		require.NoError(t, err)
		limit.Calendar, limit.Per, limit.BillingDay = zone, quota.Month, []int{0, 15, 29, 30, 31}[r.IntN(5)]
	default:
		limit.Fixed = true
	}
	w := new(quota.Fixed)
	w.Set(limit)
	return windowModel(limit, w)
}

// driver runs the script on a clock of its own.
type driver struct {
	t      *testing.T
	client *redis.Client
	script *redis.Script
	key    string
	now    quota.Instant
	last   reply
	seq    int64
}

// newDriver returns a driver with no key. Its keys never expire.
func newDriver(t *testing.T) driver { return newDriverOf(t, scriptSource()) }

func newDriverOf(t *testing.T, source string) driver {
	client := redis.NewClient(&redis.Options{Addr: StartServer(t)})
	t.Cleanup(func() { client.Close() })
	text := replaced(t, source, "redis.call('TIME')", "{ARGV[2], ARGV[3]}")
	return driver{t: t, client: client, script: redis.NewScript(replaced(t, text, "redis.call('PEXPIRE',", "tostring("))}
}

func (d *driver) send(req *callArgs) reply {
	if slices.ContainsFunc(req.Counters, func(l counterArgs) bool { return l.Kind == kindCredit }) {
		req.Journal = &journalArgs{GrantFor: 1e5, Probe: &probeTiming{NoCounts: true}} // as from a Tracker that has read nothing
	}
	r, err := parseReply(d.script.Run(context.Background(), d.client, []string{d.key}, req, int64(d.now/1e9), int64(d.now%1e9/1e3)), len(req.Counters))
	require.NoError(d.t, err)
	d.last = *r
	return *r
}

func (d *driver) run(s *counterSpec, l counterArgs, want int64) reply {
	d.seq++
	l.counterDef, l.TTL, l.Edges = s.counterDef, 1e6, s.calendarEdges(d.now)
	return d.send(&callArgs{Member: "m:1", Seq: d.seq, Lease: 1e7, KeyID: d.last.keyID, KeyTime: d.last.keyTime, Want: want, Running: true, Counters: []counterArgs{l}})
}

func replaced(t *testing.T, text, old, with string) string {
	require.Equal(t, 1, strings.Count(text, old))
	return strings.Replace(text, old, with, 1)
}

// The script and package quota see the same takes, overdrafts and refunds, and must
// agree on every admission and every wait, to the script's microsecond.
func TestTheScriptAgreesWithPackageQuota(t *testing.T) {
	t.Parallel()
	blank := newDriver(t)
	seeds := uint64(4)
	if redistest.Installed(t) {
		seeds = 25
	}
	for _, kind := range []string{"rate", "drip", "rolling", "fixed", "calendar", "month"} {
		t.Run(kind, func(t *testing.T) {
			var admitted, refused int
			for seed := range seeds {
				r := rand.New(rand.NewPCG(seed, 1))
				beforeClocksChange := time.Date(2027, 3, 10, 0, 0, 0, 0, time.UTC)
				d := blank
				d.t, d.key, d.now = t, fmt.Sprint(kind, seed), quota.Instant(beforeClocksChange.UnixNano())
				yes, no := compare(&d, r, randomModel(t, r, kind))
				admitted, refused = admitted+yes, refused+no
			}
			require.Greater(t, min(admitted, refused), int(seeds)*10)
		})
	}
}

func compare(d *driver, r *rand.Rand, m model) (admitted, refused int) {
	type job struct {
		start    quota.Instant
		reported micros
		cost     int64
	}
	var jobs []job
	s := &m.spec
	for step := range 100 {
		d.now = d.now.Add(time.Duration(r.Int64N(int64(s.fullRefillTime()/8+1000))).Truncate(time.Microsecond) * time.Duration(r.IntN(2)))
		cost := 1 + r.Int64N(max(s.Cap/(1+r.Int64N(4)), 1))
		if last := len(jobs) - 1 - r.IntN(3); last >= 0 && r.IntN(5) == 0 {
			j := &jobs[last]
			back := r.Int64N(j.cost + 1)
			j.cost -= back
			m.refund(d.now, j.start, back)
			d.run(s, counterArgs{Refunds: [][2]int64{{int64(j.reported), back}}}, 0)
		}

		want, got := m.ready(d.now, cost).Sub(d.now), d.run(s, counterArgs{Cost: cost}, 1)
		where := fmt.Sprintf("key %s, step %d, cost %d of %+v", d.key, step, cost, s.counterDef)
		if s.Kind == kindRate { // the one kind whose answers fall between microseconds
			require.InDelta(d.t, want, got.wait, float64(time.Microsecond+s.fullRefillTime()/1e12+1), where)
		} else {
			require.Equal(d.t, want, got.wait, where)
		}
		require.Equal(d.t, got.wait == 0, got.granted == 1, where)
		if got.granted == 0 {
			refused++
			if r.IntN(3) == 0 { // come back just before the promised instant, or at it
				d.now = d.now.Add(got.wait - time.Duration(r.IntN(2))*time.Microsecond)
			}
			continue
		}
		admitted++
		if r.IntN(10) == 0 {
			cost *= 2
		}
		m.take(d.now, cost)
		jobs = append(jobs, job{d.now, d.run(s, counterArgs{Spent: cost}, 0).keyTime, cost})
	}
	return admitted, refused
}

// The server stores 14 digits of a number, which a key's clock outgrows in 3 years.
func TestAnOldKeyIsNotTakenForALostOne(t *testing.T) {
	d, s := newDriver(t), newSpec("windows", "", quota.Usage{Limit: quota.Limit{Count: 100, Per: time.Hour}, Capacity: 100})
	d.now = quota.Instant(time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano())
	id := d.run(&s, counterArgs{}, 0).keyID
	for range 20 {
		d.now = d.now.Add(2*365*24*time.Hour + 3*time.Microsecond)
		require.Equal(t, id, d.run(&s, counterArgs{Spent: 1}, 0).keyID)
	}
}

type refundingBucket interface {
	Take(now quota.Instant, n int64)
	Refund(now, since quota.Instant, n int64)
	Usage(now quota.Instant) quota.Usage
}

// playRefunds gives the script and package quota the same jobs, for a rate and for a drip. The jobs
// build up to a crowd, come and go, and drain away, and each is refunded as it ends. check gets
// both debts after each call. playRefunds returns the most fields that a key had.
func playRefunds(blank driver, crowd int, check func(want, got int64, where string)) (mostFields int64) {
	type job struct {
		start    quota.Instant
		reported micros
		cost     int64
	}
	refill := quota.Limit{Count: 100, Per: time.Second}
	pace, drip := new(quota.Pace), new(quota.Bucket)
	pace.Set(quota.Always, refill, 1e9)
	drip.Set(quota.Always, 1e9, refill.Per, refill.Count)
	for kind, bucket := range map[string]refundingBucket{"rate": pace, "drip": drip} {
		r := rand.New(rand.NewPCG(uint64(crowd), 2))
		d := blank
		d.key, d.now = fmt.Sprint(kind, crowd), storedAt
		fields := func() int64 { return d.client.HLen(d.t.Context(), d.key).Val() }
		s := newSpec(kind, "", bucket.Usage(d.now))
		var jobs []job
		for step := 0; step < 2*crowd || len(jobs) > 0; step++ {
			d.now = d.now.Add(time.Duration(r.IntN(40)) * 10 * time.Millisecond)
			var l counterArgs
			if step >= crowd {
				i := r.IntN(len(jobs))
				back := jobs[i].cost - r.Int64N(jobs[i].cost/4+1)
				bucket.Refund(d.now, jobs[i].start, back)
				l.Refunds = [][2]int64{{int64(jobs[i].reported), back}}
				jobs = slices.Delete(jobs, i, i+1)
			}
			if step < 2*crowd {
				l.Spent = 1 + r.Int64N(150)
				bucket.Take(d.now, l.Spent)
			}
			got := d.run(&s, l, 0)
			if l.Spent > 0 {
				jobs = append(jobs, job{d.now, got.keyTime, l.Spent})
			}
			check(bucket.Usage(d.now).Used, got.counters[0].used, fmt.Sprintf("key %s, step %d", d.key, step))
			mostFields = max(mostFields, fields())
		}

		d.now = d.now.Add(24 * time.Hour)
		d.run(&s, counterArgs{Spent: 1}, 0)
		require.EqualValues(d.t, 1, fields(), "a bucket that has filled keeps no archive")
	}
	return mostFields
}

func TestTheScriptRefundsAsPackageQuotaDoes(t *testing.T) {
	t.Parallel()
	d := newDriver(t)
	exactly := func(want, got int64, where string) { require.Equal(t, want, got, where) }
	require.Greater(t, playRefunds(d, 60, exactly), int64(1), "the archive was used")
	if redistest.Installed(t) {
		require.EqualValues(t, 66, playRefunds(d, 1200, exactly), "the state, the list of pages and 64 pages")
	}
}

func TestAFullArchiveNeverRefundsTooMuch(t *testing.T) {
	t.Parallel()
	d := newDriverOf(t, replaced(t, scriptSource(), "= 64, 128", "= 2, 8"))
	var smaller int
	mostFields := playRefunds(d, 80, func(want, got int64, where string) {
		require.GreaterOrEqual(t, got, want, where)
		if got > want {
			smaller++
		}
	})
	require.EqualValues(t, 4, mostFields)
	require.Positive(t, smaller, "layers were joined")
}

// Which calls a fleet makes, and when, depends on the order of goroutines. That must not show in a
// rate's wait, as it would if each call left a rounding error in the debt.
func TestARatesWaitDoesNotDependOnEarlierCalls(t *testing.T) {
	onBothServers(t, func(t *testing.T, d *driver) {
		s := newSpec("rate", "", quota.Usage{Limit: quota.Limit{Count: 3, Per: 21 * time.Second}, Capacity: 10})
		for seed := range uint64(20) {
			r := rand.New(rand.NewPCG(seed, 3))
			d.key, d.now = fmt.Sprint("rate", seed), storedAt
			d.run(&s, counterArgs{Spent: 10}, 0)
			for range 5 {
				d.now = d.now.Add(time.Duration(r.IntN(1e6)) * time.Microsecond)
				d.run(&s, counterArgs{}, 0)
			}
			d.now = storedAt.Add(5 * time.Second)
			require.Equal(t, 2*time.Second, d.run(&s, counterArgs{Cost: 1}, 1).wait, "seed %d", seed)
			d.now = storedAt.Add(7 * time.Second)
			require.EqualValues(t, 1, d.run(&s, counterArgs{Cost: 1}, 1).granted, "seed %d", seed)
		}
	})
}

// One call counts an expired hold from 1 s, and another member's spend from 2.5 s. The refill in
// between has paid off most of the hold, so refunding all of it would give that refill twice.
func TestARefundOfAnExpiredHoldLeavesALaterSpendWhole(t *testing.T) {
	onBothServers(t, func(t *testing.T, d *driver) {
		s := newSpec("rate", "", quota.Usage{Limit: quota.Limit{Count: 1, Per: time.Second}, Capacity: 4})
		d.run(&s, counterArgs{Keep: 2}, 0)
		d.now = storedAt.Add(3 * time.Second)
		d.call("other:1", []counterSpec{s}, counterArgs{Spent: 4, Age: 5e5})
		require.Equal(t, 3500*time.Millisecond, d.run(&s, counterArgs{Cost: 4}, 1).wait)
	})
}
