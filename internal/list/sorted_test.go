package list_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/list"
)

func TestSortedAgreesWithASortedSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var sorted list.Sorted[int]
	var model []int
	for range 3000 {
		n := random.IntN(300)
		key := list.Key{First: int64(n/10 - 15), Second: uint64(n % 10)}
		if i, found := slices.BinarySearch(model, n); found {
			sorted.Delete(key)
			model = slices.Delete(model, i, i+1)
		} else {
			sorted.Insert(key, n)
			model = slices.Insert(model, i, n)
		}
		skipped := random.IntN(len(model) + 2)
		want := model[min(skipped, len(model)):]
		require.True(t, slices.Equal(want, slices.Collect(sorted.From(skipped))))
	}
}
