package arena

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A Result is a world and a client's score in it.
type Result struct {
	World World
	Score
}

// String gives the score, and then the world.
func (r Result) String() string {
	return fmt.Sprintf("%v in %v", r.Score, r.World)
}

// A Summary sums up the results of several worlds.
type Summary struct {
	Score
	Tenth float64 // the share that nine worlds in ten reach
	Worst Result  // the one with the least share
}

// String gives the means and the tenth on one line.
func (s Summary) String() string {
	return fmt.Sprintf("%v, tenth %.1f%%", s.Score, s.Tenth)
}

// A KindSummary sums up the worlds of one kind.
type KindSummary struct {
	Name string
	Summary
}

// String gives the kind's summary on one line.
func (k KindSummary) String() string {
	return fmt.Sprintf("%s: %v, worst %.0f%% at seed %d", k.Name, k.Summary, k.Worst.Share, k.Worst.World.Seed)
}

// A QuotaReport sums up all the worlds that [Quota] played, and those of each kind.
type QuotaReport struct {
	Summary
	Kinds   []KindSummary
	Results []Result // in the order played
}

// String gives a line for the whole, one for each kind, and one for the worst world.
func (r QuotaReport) String() string {
	lines := []string{r.Summary.String()}
	for _, kind := range r.Kinds {
		lines = append(lines, kind.String())
	}
	lines = append(lines, "worst: "+r.Worst.String())
	return strings.Join(lines, "\n  ")
}

// Quota plays runs worlds of each kind, at least one in all. In each, clients independent
// instances of the client share the batch. The worlds' seeds count up from seed+1, and
// carry on from one kind to the next.
func Quota(t *testing.T, client Client, kinds []Kind, tells Tells, clients int, seed uint64, runs int) QuotaReport {
	return playKinds(t, client, kinds, seed, runs, func(seed uint64, kind Kind) World { return NewWorld(seed, kind, tells, clients) })
}

// Pools is [Quota] for one client, in worlds of [Algorithms] that have been through [World.WithPool].
func Pools(t *testing.T, client Client, tells Tells, revokes bool, seed uint64, runs int) QuotaReport {
	return playKinds(t, client, Algorithms, seed, runs, func(seed uint64, kind Kind) World {
		return NewWorld(seed, kind, tells, 1).WithPool(revokes)
	})
}

func playKinds(t *testing.T, client Client, kinds []Kind, seed uint64, runs int, newWorld func(uint64, Kind) World) QuotaReport {
	var report QuotaReport
	for _, kind := range kinds {
		var results []Result
		for range runs {
			seed++
			world := newWorld(seed, kind)
			results = append(results, Result{World: world, Score: world.Play(t, client)})
		}
		report.Kinds = append(report.Kinds, KindSummary{Name: kind.Name, Summary: summarize(results)})
		report.Results = append(report.Results, results...)
	}
	report.Summary = summarize(report.Results)
	return report
}

func summarize(results []Result) Summary {
	var summary Summary
	for _, result := range results {
		summary.Share += result.Share
		summary.Refusals += result.Refusals
		summary.Lost += result.Lost
		summary.QuickestShare += result.QuickestShare
	}
	worlds := float64(len(results))
	summary.Share /= worlds
	summary.Refusals /= worlds
	summary.QuickestShare /= worlds

	ranked := slices.Clone(results)
	slices.SortStableFunc(ranked, func(a, b Result) int { return cmp.Compare(a.Share, b.Share) })
	summary.Worst = ranked[0]
	summary.Tenth = ranked[len(ranked)/10].Share
	return summary
}
