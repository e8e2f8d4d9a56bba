package main

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/bench/internal/report"
	"github.com/sluice/sluice/bench/internal/work"
)

type runner func(context.Context, work.Load) (measure.Sample, error)

type contender struct {
	name    string
	run     runner
	speedup float64 // how many times faster Sluice aims to be; 0 for no target
}

// ceiling is a target for one of Sluice's own figures.
type ceiling struct {
	label string
	holds func(measure.Sample) bool
}

// allocs leaves room for the few allocations that a whole run shares.
func allocs(n float64) *ceiling {
	return &ceiling{fmt.Sprintf("%g allocs", n), func(s measure.Sample) bool { return s.Allocs < n+0.05 }}
}

func held(n float64) *ceiling {
	return &ceiling{fmt.Sprintf("%g B", n), func(s measure.Sample) bool { return s.Bytes <= n }}
}

// race is one kind of work, as Sluice and its peers do it.
type race struct {
	name       string
	n          int
	submitters []int
	sluice     runner
	ceiling    *ceiling
	peers      []contender
}

const (
	chartedRace = "ctx-done"
	sluiceName  = "Sluice"

	pondWithContexts = "pond + x/time/rate + WithCancel"
)

var (
	one       = []int{1}
	oneOrMany = []int{1, 8}
)

var races = []race{
	{chartedRace, 500_000, oneOrMany, sluiceRunning(selectOnDone), nil, pondsRunning(selectOnDone, 1.5)},
	{"ctx-timeout", 500_000, oneOrMany, sluiceRunning(deriveTimeout), nil, pondsRunning(deriveTimeout, 1.1)},
	{"ctx-unused", 500_000, oneOrMany, sluiceRunning(doNothing), nil, pondsRunning(doNothing, 3)},
	{"ctx-done-background", 500_000, oneOrMany, underBackground(sluiceRunning(selectOnDone)), nil, []contender{
		{pondWithContexts, underBackground(pondRunning(selectOnDone, atSubmit)), 0},
	}},
	{"ctx-done-request", 200_000, oneOrMany, sluicePerRequest, nil, []contender{{pondWithContexts, pondPerRequest, 0}}},
	{"ctx-done-request-do", 200_000, oneOrMany, sluiceDoPerRequest, nil, []contender{{pondWithContexts, pondPerRequest, 0}}},
	{"child-do", 200_000, oneOrMany, sluiceChildDo, nil, []contender{{pondWithContexts, pondChild, 0}}},
	{"child-await", 200_000, oneOrMany, sluiceChildAwait, nil, []contender{{pondWithContexts, pondChild, 0}}},
	{"jobs", 1_000_000, oneOrMany, sluiceJobs, allocs(2), []contender{
		{"pond + x/time/rate", pondJobs, 4},
		{"conc + x/time/rate", concJobs, 3},
		{"channel pool + x/time/rate", channelJobs, 1.5},
	}},
	{"do", 500_000, one, sluiceDo, nil, []contender{{"goroutine + semaphore + x/time/rate", semaphoreDo, 2.5}}},
	{"allow", 1_000_000, oneOrMany, sluiceAllow, allocs(0), []contender{
		{"x/time/rate", rateAllow, 0},
		{"failsafe-go", failsafeAllow, 0},
	}},
	{"chain", 1_000_000, oneOrMany, sluiceChain, nil, []contender{
		{"x/time/rate", rateChain, 0},
		{"failsafe-go", failsafeChain, 0},
	}},
	{"waiting", 1_000_000, one, sluiceWaiting, held(165), []contender{{"pond + x/time/rate", pondWaiting, 5}}},
	{"keys", 1_000_000, oneOrMany, sluiceKeys, nil, []contender{{"pond + map of x/time/rate", pondKeys, 2}}},
	{"idle-key", 100_000, one, sluiceIdleKeys, held(400), []contender{{"map of x/time/rate", rateIdleKeys, 0}}},
	{"http", 50_000, oneOrMany, sluiceHTTP, nil, []contender{{"failsafe-go limiter + retry", failsafeHTTP, 0}}},
}

// heat is a race at one setting. Sluice is its first contender.
type heat struct {
	race              *race
	procs, submitters int
	contenders        []contender
	costs             []measure.Sample
}

func runRaces(s *settings) ([]heat, error) {
	var heats []heat
	for i := range races {
		for _, procs := range procCounts {
			for _, submitters := range races[i].submitters {
				h := heat{race: &races[i], procs: procs, submitters: submitters}
				if !h.enter(s) {
					continue
				}
				fmt.Fprintln(s.progress, h.name())
				if err := h.run(s); err != nil {
					return nil, err
				}
				heats = append(heats, h)
			}
		}
	}
	return heats, nil
}

func (h *heat) name() string {
	return fmt.Sprintf("%s/procs=%d/submitters=%d", h.race.name, h.procs, h.submitters)
}

// enter picks the contenders, and reports whether any row of the heat was asked for.
func (h *heat) enter(s *settings) (wanted bool) {
	h.contenders = []contender{{name: sluiceName, run: h.race.sluice}}
	for _, peer := range h.race.peers {
		if s.Rows.MatchString(h.name() + "/" + peer.name) {
			wanted = true
			if !s.alone {
				h.contenders = append(h.contenders, peer)
			}
		}
	}
	return wanted
}

func (h *heat) run(s *settings) error {
	runtime.GOMAXPROCS(h.procs)
	samples, err := measure.Interleave(s.Rounds, len(h.contenders), func(i int) (measure.Sample, error) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		cost, err := h.contenders[i].run(ctx, work.Load{N: s.scaled(h.race.n), Submitters: h.submitters})
		if err != nil {
			err = fmt.Errorf("%s/%s: %w", h.name(), h.contenders[i].name, err)
		}
		return cost, err
	})
	for _, rounds := range samples {
		h.costs = append(h.costs, measure.Typical(rounds))
	}
	return err
}

func writeHeats(w io.Writer, heats []heat) {
	var rows [][]string
	for _, h := range heats {
		lead := func(cells ...string) []string {
			return append([]string{h.race.name, strconv.Itoa(h.procs), strconv.Itoa(h.submitters), costCell(h.costs[0])}, cells...)
		}
		if len(h.contenders) == 1 {
			rows = append(rows, lead("", "", "", "", ""))
		}
		for i := 1; i < len(h.contenders); i++ {
			peer, ratio := h.contenders[i], h.costs[i].NS/h.costs[0].NS
			target, met := judge(ratio, peer.speedup, h.costs[0], h.race.ceiling)
			rows = append(rows, lead(peer.name, costCell(h.costs[i]), fmt.Sprintf("%.2fx", ratio), target, met))
		}
	}
	report.Table(w, []string{"Work", "Procs", "Submitters", "Sluice", "Peer", "Peer's cost", "Ratio", "Target", "Met"}, rows)
}

func costCell(s measure.Sample) string {
	return fmt.Sprintf("%.0f ns, %.1f allocs, %.0f B", s.NS, s.Allocs, s.Bytes)
}

func judge(ratio, speedup float64, sluice measure.Sample, c *ceiling) (target, met string) {
	var parts, missed []string
	aim := func(label string, reached bool) {
		parts = append(parts, label)
		if !reached {
			missed = append(missed, label)
		}
	}
	if speedup > 0 {
		aim(fmt.Sprintf("%gx", speedup), ratio >= speedup)
	}
	if c != nil {
		aim(c.label, c.holds(sluice))
	}
	if len(parts) == 0 {
		return "", ""
	}
	return strings.Join(parts, ", "), report.Met(missed)
}
