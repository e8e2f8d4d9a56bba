package report_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/report"
)

func TestBusiestKeepsTheKeysWithMostJobs(t *testing.T) {
	items := rand.New(rand.NewPCG(1, 2)).Perm(100)
	sorted := slices.Sorted(slices.Values(items))
	for _, size := range []int{0, 1, 7, 100, 1000} {
		busiest := report.Busiest[int]{Size: size}
		for _, rank := range items {
			busiest.Add(report.Key[int]{Node: rank, Unresolved: len(items) - rank})
		}
		ranks := []int{}
		for _, key := range busiest.Sorted() {
			ranks = append(ranks, key.Node)
		}
		assert.Equal(t, sorted[:min(size, len(items))], ranks, "size %d", size)
	}
}
