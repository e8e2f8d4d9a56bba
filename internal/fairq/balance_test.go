package fairq

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/list"
)

// unusedJob is a type for a tree that gets no jobs.
type unusedJob struct{ context.Context }

func (*unusedJob) Index() *list.Index      { return nil }
func (*unusedJob) Node() *Node[*unusedJob] { return nil }
func (*unusedJob) Options() *Options       { return nil }
func (*unusedJob) Pool() *Pool[*unusedJob] { return nil }

func TestIdleNodeKeepsItsBalanceWhateverItsWeight(t *testing.T) {
	for _, weight := range []float64{leastWeight, 0.1, 1, 1234.5, mostWeight} {
		for _, owed := range []float64{-700, 5000} {
			var n Node[*unusedJob]
			l := ledger[*unusedJob]{epoch: 1}
			l.keepBalance(&n, &contender[*unusedJob]{costAndWeight: costAndWeight{weight: weight}, owed: owed})
			back := l.idleContender(&n)
			assert.InEpsilon(t, owed, back.owed, 1e-9)
			assert.InEpsilon(t, weight, back.weight, 0.01)
		}
	}
}

func TestOldDebtDoesNotComeBackInALaterEpoch(t *testing.T) {
	var tree Tree[*unusedJob]
	var n Node[*unusedJob]
	l := ledger[*unusedJob]{epoch: tree.nextEpoch()}
	l.keepBalance(&n, &contender[*unusedJob]{costAndWeight: costAndWeight{weight: 1}, owed: 5000})
	for range 1 << 17 {
		l.epoch = tree.nextEpoch()
		require.Zero(t, l.idleContender(&n).owed)
	}
}
