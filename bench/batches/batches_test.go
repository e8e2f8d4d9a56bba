package batches

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vikstrous/dataloadgen"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/bench/internal/report"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

const (
	callTime = 50 * time.Millisecond
	runTime  = 5 * time.Minute
)

// load is an API's limits and the traffic to it.
type load struct {
	limit     quota.Limit
	burst     int64 // of a bucket, or 0 for a window
	most      int
	perSecond float64
}

func (l load) limitText() string {
	if l.burst == 0 {
		return fmt.Sprint("window of ", l.limit)
	}
	return fmt.Sprintf("%v, burst of %d", l.limit, l.burst)
}

// submitFunc queues an item, and returns a func that waits for its result.
type submitFunc func(item int) (await func() (int, error))

// contender makes a batcher that calls call once for each batch.
type contender func(l load, call func()) submitFunc

func sluice(l load, call func()) submitFunc {
	var limit policy.Policy = policy.NewWindows(l.limit)
	if l.burst > 0 {
		limit = policy.NewRate(l.limit, l.burst)
	}
	ctx := context.Background()
	s := scheduler.New(scheduler.WithPolicies(limit))
	batcher := scheduler.NewBatcher(s, l.most, func(_ context.Context, items []int) ([]scheduler.Result[int], error) {
		call()
		return make([]scheduler.Result[int], len(items)), nil
	})
	return func(item int) func() (int, error) {
		future := batcher.Submit(ctx, item)
		return func() (int, error) { return future.Await(ctx) }
	}
}

func peer(wait time.Duration) contender {
	return func(l load, call func()) submitFunc {
		limiter := rate.NewLimiter(rate.Limit(float64(l.limit.Count)/l.limit.Per.Seconds()), int(max(l.burst, 1)))
		loader := dataloadgen.NewLoader(func(ctx context.Context, items []int) ([]int, []error) {
			if err := limiter.Wait(ctx); err != nil {
				return nil, []error{err}
			}
			call()
			return make([]int, len(items)), nil
		}, dataloadgen.WithBatchCapacity(l.most), dataloadgen.WithWait(wait), dataloadgen.WithoutCache())
		return func(item int) func() (int, error) { return loader.LoadThunk(context.Background(), item) }
	}
}

type score struct {
	p99   time.Duration
	calls int64
}

func play(t *testing.T, l load, c contender) (result score) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		submit := c(l, func() {
			calls.Add(1)
			time.Sleep(callTime)
		})
		random := rand.New(rand.NewPCG(1, 1))
		latencies := make([]time.Duration, int(l.perSecond*runTime.Seconds()))
		var callers sync.WaitGroup
		for i := range latencies {
			time.Sleep(time.Duration(random.ExpFloat64() / l.perSecond * float64(time.Second)))
			arrived, await := time.Now(), submit(i)
			callers.Go(func() {
				_, err := await()
				assert.NoError(t, err)
				latencies[i] = time.Since(arrived)
			})
		}
		callers.Wait()
		time.Sleep(time.Hour) // the peer's timers must run out before the bubble ends
		slices.Sort(latencies)
		result = score{latencies[len(latencies)*99/100], calls.Load()}
	})
	return result
}

// bestOfPeer tries waits from none to twice the time between calls.
func bestOfPeer(t *testing.T, l load) (best score, bestWait time.Duration) {
	between := l.limit.Per / time.Duration(l.limit.Count)
	percents := []time.Duration{0, 1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 98, 99, 100, 101, 102, 105, 110, 115, 120, 130, 150, 175, 200}
	if testing.Short() || !testing.Verbose() {
		percents = []time.Duration{0, 100, 110}
	}
	for _, percent := range percents {
		wait := between * percent / 100
		if got := play(t, l, peer(wait)); best.calls == 0 || got.p99 < best.p99 {
			best, bestWait = got, wait
		}
	}
	return best, bestWait
}

func TestLatencyBesideThePeer(t *testing.T) {
	fiveASecond := quota.Limit{Count: 5, Per: time.Second}
	var rows [][]string
	compare := func(l load) (ours, theirs time.Duration) {
		own := play(t, l, sluice)
		best, wait := bestOfPeer(t, l)
		rows = append(rows, []string{
			l.limitText(), fmt.Sprint(l.most), fmt.Sprint(l.perSecond),
			fmt.Sprintf("%v, %d calls", own.p99.Round(time.Millisecond), own.calls),
			fmt.Sprintf("%v, %d calls, wait %v", best.p99.Round(time.Millisecond), best.calls, wait),
			fmt.Sprintf("%.2f", float64(own.p99)/float64(best.p99)),
		})
		return own.p99, best.p99
	}
	for _, burst := range []int64{1, 5, 0} {
		for _, perSecond := range []float64{1, 50, 200, 450} {
			l := load{fiveASecond, burst, 100, perSecond}
			ours, theirs := compare(l)
			assert.LessOrEqual(t, ours, theirs*5/4, "%+v", l)
		}
	}
	ours, _ := compare(load{quota.Limit{Count: 60, Per: time.Minute}, 0, 200, 100})
	assert.Less(t, ours, 2500*time.Millisecond)
	report.Table(t.Output(), []string{"Limit", "Batch", "Items a second", "Sluice's p99", "The peer's best p99", "Ratio"}, rows)
}

func BenchmarkItem(b *testing.B) {
	l := load{limit: quota.Limit{Count: 1e9, Per: time.Second}, burst: 1e9, most: 100}
	for _, items := range []int{1, 100, 100_000} {
		for _, c := range []struct {
			name string
			make contender
		}{{"sluice", sluice}, {"dataloadgen", peer(0)}, {"dataloadgen-1ms", peer(time.Millisecond)}} {
			b.Run(fmt.Sprintf("%d at once/%s", items, c.name), func(b *testing.B) {
				submit := c.make(l, func() {})
				awaits := make([]func() (int, error), items)
				for b.Loop() {
					for i := range awaits {
						awaits[i] = submit(i)
					}
					for _, await := range awaits {
						if _, err := await(); err != nil {
							require.NoError(b, err)
						}
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*items), "ns/item")
			})
		}
	}
}
