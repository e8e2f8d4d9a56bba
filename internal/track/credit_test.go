package track

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// creditRig does for a credit what its quota model would, for requests that cost 1.
type creditRig struct {
	credit
	arrivals uint64
}

func (r *creditRig) send() *observation {
	r.sent++
	return &observation{charge: charge{price: price{cost: 1}, arrivedBefore: r.arrived}, sentAfter: r.arrivals}
}

// lost stands for an answer that never comes.
const lost = -1

func (r *creditRig) arrive(a *observation, left int64) {
	r.arrived++
	r.arrivals++
	if left == lost {
		r.addUnreported(1, r.arrivals)
		return
	}
	a.left = left
	a.arrival = r.arrivals
	r.add(a, false)
}

func TestCreditOfAnswersInAnyOrder(t *testing.T) {
	// One answer has said that 10 are left, and then three requests leave together.
	for name, c := range map[string]struct{ answers, want []int64 }{
		"in order":        {[]int64{9, 8, 7}, []int64{7, 7, 7}},
		"in reverse":      {[]int64{7, 8, 9}, []int64{7, 7, 7}},
		"one is lost":     {[]int64{9, lost, 7}, []int64{7, 7, 7}},
		"a rival spends":  {[]int64{4, 9, 8}, []int64{2, 4, 4}},
		"a refill, first": {[]int64{19, 8, 9}, []int64{17, 7, 8}},
		"a refill, last":  {[]int64{9, 8, 19}, []int64{7, 7, 8}},
	} {
		t.Run(name, func(t *testing.T) {
			var r creditRig
			r.arrive(r.send(), 10)
			var got []int64
			for i, a := range []*observation{r.send(), r.send(), r.send()} {
				r.arrive(a, c.answers[i])
				got = append(got, r.left())
			}
			require.Equal(t, c.want, got)
		})
	}
}

func TestALaterRequestsAnswerReplacesTheLowest(t *testing.T) {
	var r creditRig
	r.arrive(r.send(), 2)
	r.arrive(r.send(), lost)
	require.EqualValues(t, 1, r.left())
	r.arrive(r.send(), 50)
	require.EqualValues(t, 50, r.left())
}

// The server counts requests in one random order, and their answers come in another.
func TestCreditIsNeverMoreThanIsLeft(t *testing.T) {
	for seed := range uint64(100) {
		random, left := rand.New(rand.NewPCG(seed, 0)), int64(1000)
		pop := func(from *[]*observation) *observation {
			i := random.IntN(len(*from))
			a := (*from)[i]
			*from = slices.Delete(*from, i, i+1)
			return a
		}
		var r creditRig
		var going, returning []*observation
		for toSend := 200; toSend+len(going)+len(returning) > 0; {
			switch choice := random.IntN(4); {
			case choice < 2 && toSend > 0:
				toSend--
				going = append(going, r.send())
			case choice == 2 && len(going) > 0:
				a := pop(&going)
				left--
				a.left = left
				returning = append(returning, a)
			case choice == 3 && len(returning) > 0:
				a := pop(&returning)
				r.arrive(a, a.left)
			}
			require.LessOrEqual(t, r.left(), left-int64(len(going)), "seed %d", seed)
		}
		require.Equal(t, left, r.left(), "seed %d: with every answer in, nothing is in doubt", seed)
	}
}
