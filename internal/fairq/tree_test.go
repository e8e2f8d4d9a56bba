package fairq_test

import (
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

type job struct {
	context.Context
	name    string
	node    *fairq.Node[*job]
	options fairq.Options
	index   list.Index
	err     error
}

func (j *job) Index() *list.Index      { return &j.index }
func (j *job) Node() *fairq.Node[*job] { return j.node }
func (j *job) Options() *fairq.Options { return &j.options }
func (j *job) Pool() *fairq.Pool[*job] { return nil }

// host starts jobs only when the test asks it to.
type host struct {
	t      *testing.T
	lock   admit.Lock
	alarms *alarm.Set
	root   fairq.Node[*job]
	tree   *fairq.Tree[*job]
}

func (*host) FreePlaces(*job) int    { return math.MaxInt }
func (*host) Dispatch()              {}
func (*host) Blocked(*admit.Refusal) {}

func (h *host) Fail(j *job, err error) {
	j.err = err
	h.tree.Remove(j)
}

func onTree(t *testing.T, atRoot func() policy.Policy, test func(h *host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{t: t}
		h.lock.Bind(nil)
		require.NoError(t, h.root.Attach(&h.lock, nil, atRoot()))
		h.alarms = alarm.NewSet(&h.lock, func() {})
		h.tree = fairq.New[*job](h, &h.lock, h.alarms, &h.root)
		test(h)
	})
}

func noPolicy() policy.Policy { return nil }

func perMinute(n int64) policy.Policy { return policy.NewDrip(n, time.Minute, n) }

func (h *host) node(p policy.Policy) *fairq.Node[*job] {
	n := new(fairq.Node[*job])
	require.NoError(h.t, n.Attach(&h.lock, &h.root, p))
	return n
}

// push adds a job for each name, and returns the last.
func (h *host) push(n *fairq.Node[*job], names string, set func(*fairq.Options)) (j *job) {
	h.lock.Lock()
	defer h.lock.Unlock()
	h.lock.Now()
	for name := range strings.FieldsSeq(names) {
		j = &job{Context: h.t.Context(), name: name, node: n, options: fairq.NewOptions()}
		if set != nil {
			set(&j.options)
		}
		h.tree.Push(j)
	}
	return j
}

// drain starts every job that can start now, and returns their names.
func (h *host) drain() string {
	h.lock.Lock()
	defer h.lock.Unlock()
	h.alarms.TimerFired(h.lock.Now())
	var names []string
	for j := h.tree.Next(); j != nil; j = h.tree.Next() {
		var permit admit.Permit
		fairq.OpenAt(&permit, j, j.Node())
		require.NoError(h.t, permit.Take(h.lock.Latest()))
		h.tree.Served(j)
		permit.End(h.lock.Latest())
		names = append(names, j.name)
	}
	return strings.Join(names, " ")
}

func costing(n int64) func(*fairq.Options) {
	return func(o *fairq.Options) { o.Costs = []quota.Cost{{Unit: quota.Requests, N: n}} }
}

func TestRankComesFirstAndThenTurns(t *testing.T) {
	onTree(t, noPolicy, func(h *host) {
		a, b := h.node(nil), h.node(nil)
		h.push(a, "a1 a2 a3", nil)
		h.push(b, "b1 b2", nil)
		h.push(&h.root, "own", nil)
		h.push(a, "last", func(o *fairq.Options) { o.Rank = -1 })
		h.push(b, "first", func(o *fairq.Options) { o.Rank = 1 })
		assert.Equal(t, "first a1 own b1 a2 b2 a3 last", h.drain())
	})
}

func TestABlockedQueueDelaysNobodyOutsideIt(t *testing.T) {
	onTree(t, noPolicy, func(h *host) {
		h.push(h.node(perMinute(1)), "slow1 slow2", nil)
		h.push(h.node(nil), "b1 b2", nil)
		assert.Equal(t, "slow1 b1 b2", h.drain())
		time.Sleep(time.Minute - 1)
		assert.Empty(t, h.drain())
		time.Sleep(time.Nanosecond)
		assert.Equal(t, "slow2", h.drain())
	})
}

func TestACostlyJobKeepsItsPlace(t *testing.T) {
	onTree(t, func() policy.Policy { return perMinute(5) }, func(h *host) {
		h.push(&h.root, "first", nil)
		h.push(&h.root, "costly", costing(5))
		h.push(&h.root, "cheap", nil)
		assert.Equal(t, "first", h.drain())
		time.Sleep(time.Minute)
		assert.Equal(t, "costly", h.drain())
	})
}

func TestHopelessJobsFailWhereverTheyWait(t *testing.T) {
	onTree(t, func() policy.Policy { return perMinute(1) }, func(h *host) {
		impatient := func(o *fairq.Options) { o.MaxWait = time.Second }
		h.push(&h.root, "first patient", nil)
		queuedBefore := h.push(&h.root, "before", impatient)
		assert.NoError(t, queuedBefore.err)
		assert.Equal(t, "first", h.drain())

		assert.ErrorIs(t, queuedBefore.err, context.DeadlineExceeded)
		assert.ErrorIs(t, h.push(&h.root, "after", impatient).err, context.DeadlineExceeded)
		assert.ErrorIs(t, h.push(&h.root, "too costly", costing(2)).err, policy.ErrCostTooHigh)
		time.Sleep(time.Minute)
		assert.Equal(t, "patient", h.drain())
	})
}
