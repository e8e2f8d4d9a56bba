package arena

import (
	"math"
	"math/rand/v2"
)

// Each use of a seed has its own stream of random numbers, so that drawing more for one
// purpose changes nothing in another. The values only have to differ and stay the same.
const (
	jitterStream  = 1
	worldStream   = 3
	troubleStream = 5
	clockStream   = 7
	kindStream    = 9
	serverStream  = 11
)

func newRandom(seed, stream uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, stream))
}

// between draws from low up to high, evenly on a log scale: 10 to 20 is as likely as 100
// to 200. Integers are rounded down, so high itself is not drawn.
func between[N ~int | ~int64 | ~float64](r *rand.Rand, low, high N) N {
	ratio := float64(high) / float64(low)
	return N(float64(low) * math.Pow(ratio, r.Float64()))
}

// around draws evenly from half of mean to one and a half times mean.
func around[N ~int64](r *rand.Rand, mean N) N {
	return N((0.5 + r.Float64()) * float64(mean))
}

func oneIn(r *rand.Rand, n int) bool {
	return r.IntN(n) == 0
}

func pick[T any](r *rand.Rand, choices ...T) T {
	return choices[r.IntN(len(choices))]
}
