package redispolicy_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
)

// refundAll ends a job that turns out to have cost nothing.
func (w *world) refundAll(r *policy.Reservation) {
	require.NoError(w, r.Settle(quota.Requests, 0))
	r.Release()
}

// spendOneByOne spends n requests, each in a report of its own.
func (w *world) spendOneByOne(l *policy.Limiter, n int) {
	for range n {
		require.NoError(w, l.Consume(1))
		w.until(w.now() + 30*ms)
	}
}

func dailyDrip() policy.Policy { return policy.NewDrip(100, 24*time.Hour, 1) }

func TestAFixedWindowRefundsItsFirstJob(t *testing.T) {
	timeline(t, func(w *world) {
		build := func() policy.Policy {
			windows := policy.NewWindows(quota.Limit{Count: 100, Per: time.Hour, Fixed: true})
			require.NoError(w, windows.SetMargin(0))
			return windows
		}
		a, b := w.distant(20*ms).limiter(build()), w.process().limiter(build())
		first := reserve(w.T, a, 60)
		w.until(w.now() + 5*ms)
		require.NoError(w, b.Consume(1)) // The server gets this call before the report of the first job.
		w.until(time.Second)
		w.refundAll(first)
		w.until(2 * time.Second)
		assert.Equal(w, 99, drain(b))
	})
}

func TestABucketRefundsAMemberThatWasSilentForALease(t *testing.T) {
	timeline(t, func(w *world) {
		slow := w.process()
		a, b := slow.limiter(dailyDrip(), redispolicy.WithLease(time.Second)), w.process().limiter(dailyDrip())
		w.spendOneByOne(b, 2)
		job := reserve(w.T, a, 60)
		w.until(200 * ms)
		slow.once(func(send func() error) error {
			time.Sleep(2 * time.Second)
			return send()
		})
		w.refundAll(job)
		w.until(1500 * ms)
		w.spendOneByOne(b, 2)
		w.until(3 * time.Second)
		assert.Equal(w, 96, drain(b))
	})
}

func TestABucketRefundsAJobThatEndsInAnOutage(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		a, b := p.limiter(dailyDrip()), w.process().limiter(dailyDrip())
		w.spendOneByOne(b, 2)
		job := reserve(w.T, a, 60)
		w.until(200 * ms)
		w.spendOneByOne(b, 2)
		p.cut.Store(true)
		require.False(w, a.Allow())
		w.refundAll(job)
		p.cut.Store(false)
		w.until(3 * time.Second)
		assert.Equal(w, 96, drain(b))
	})
}

// The request arrives after a call has failed. The repeats of that call leave it out, so the server
// has not heard of it when it is refunded.
func TestAWindowRefundsAJobThatRepeatedCallsLeftOut(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		l := p.limiter(window(100, time.Hour), redispolicy.WithLocalShare(1))
		p.cut.Store(true)
		job := reserve(w.T, l, 60)
		w.until(3 * time.Second)
		w.refundAll(job)
		p.cut.Store(false)
		w.until(10 * time.Second) // The key is new, so a quiet period follows the outage.
		assert.Equal(w, 100, drain(w.process().limiter(window(100, time.Hour))))
	})
}

// The bucket has paid off the first job by the time that the repeat of its report is answered. A
// refund would then come out of the second job's debt.
func TestARepeatedReportDoesNotRaiseABucketsRefund(t *testing.T) {
	timeline(t, func(w *world) {
		build := func() policy.Policy { return policy.NewDrip(100, time.Second, 100) }
		p := w.process()
		a, b := p.limiter(build()), w.process().limiter(build())
		first := reserve(w.T, a, 100)
		p.once(func(send func() error) error {
			err := send()
			time.Sleep(1500 * ms)
			return errors.Join(err, send()) // as go-redis does when a connection breaks
		})
		w.until(1200 * ms)
		require.NoError(w, b.Consume(100))
		w.until(1600 * ms)
		w.refundAll(first)
		w.until(1700 * ms)
		assert.Zero(w, drain(b))
	})
}
