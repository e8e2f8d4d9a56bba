package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/bench/internal/report"
)

// maxLag costs a batch of the basic set about one point of its share.
const maxLag = 15 * time.Millisecond

// means sums up some runs. The shares are over those that lost nothing, and are NaN
// if there were none.
type means struct {
	share, worstShare, refused, lost float64
	lag                              time.Duration
}

func meansOf(runs []outcome) means {
	m := means{worstShare: math.NaN()}
	var whole float64
	for _, r := range runs {
		m.refused += float64(r.refused)
		m.lost += float64(r.lost)
		m.lag += r.lag
		if r.lost > 0 {
			continue
		}
		whole++
		if whole == 1 || r.share < m.worstShare {
			m.worstShare = r.share
		}
		m.share += r.share
	}
	n := float64(len(runs))
	return means{m.share / whole, m.worstShare, m.refused / n, m.lost / n, m.lag / time.Duration(len(runs))}
}

func percent(share float64) string {
	if math.IsNaN(share) {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*share)
}

// meansHeader names the columns that cells fills.
var meansHeader = []string{"Share of ideal", "Worst run", "Refusals a run", "Lost a run", "Lag, ms"}

func (m means) cells() []string {
	return []string{percent(m.share), percent(m.worstShare), fmt.Sprintf("%.1f", m.refused), fmt.Sprintf("%.1f", m.lost), fmt.Sprintf("%.1f", 1000*m.lag.Seconds())}
}

func writeResults(w io.Writer, s *settings, pairings []*pairing) {
	fmt.Fprintf(w, "%s. Delays of %v to %v each way. Means of %d runs.\n", report.Machine(), s.minDelay, s.maxDelay, s.Rounds)
	for _, set := range sets {
		rows := slices.DeleteFunc(slices.Clone(pairings), func(p *pairing) bool { return p.set != set })
		if len(rows) == 0 {
			continue
		}
		fmt.Fprintf(w, "\nThe %s set: %d requests at %v.\n", set.name, rows[0].requests, rows[0].limit)
		writeSummary(w, rows)
		writeDetail(w, rows)
		lag := meansOf(runsOf(rows)).lag
		if lag > maxLag {
			fmt.Fprintf(w, "\nRound trips lagged by %v, so the shares are too low. Use a quieter machine, or lower -overlap.\n", lag.Round(time.Millisecond))
		}
	}
	if s.eachRun {
		writeRuns(w, pairings)
	}
}

func runsOf(pairings []*pairing) []outcome {
	var runs []outcome
	for _, p := range pairings {
		runs = append(runs, p.runs...)
	}
	return runs
}

// writeSummary writes each client's means over its servers. It says how many those are,
// since some servers have no row for a client that is told the limit.
func writeSummary(w io.Writer, pairings []*pairing) {
	byClient := map[*client][]*pairing{}
	for _, p := range pairings {
		byClient[p.client] = append(byClient[p.client], p)
	}
	var rows [][]string
	for i := range clients {
		own := byClient[&clients[i]]
		if len(own) > 0 {
			rows = append(rows, slices.Concat([]string{clients[i].name, fmt.Sprint(len(own))}, meansOf(runsOf(own)).cells()))
		}
	}
	report.Table(w, slices.Concat([]string{"Client", "Servers"}, meansHeader), rows)
}

func writeDetail(w io.Writer, pairings []*pairing) {
	var rows [][]string
	for _, p := range pairings {
		m, verdict := meansOf(p.runs), []string{"", ""}
		if p.client.target != nil {
			aim := p.client.target(p)
			verdict = []string{aim.String(), aim.judge(m)}
		}
		rows = append(rows, slices.Concat([]string{p.server.name, p.client.name}, m.cells(), verdict))
	}
	report.Table(w, slices.Concat([]string{"Server", "Client"}, meansHeader, []string{"Target", "Met"}), rows)
}

func writeRuns(w io.Writer, pairings []*pairing) {
	var rows [][]string
	for _, p := range pairings {
		for _, r := range p.runs {
			rows = append(rows, []string{p.name(), r.ideal.Round(time.Millisecond).String(), percent(r.share), fmt.Sprint(r.refused), fmt.Sprint(r.lost)})
		}
	}
	report.Table(w, []string{"Run", "Ideal", "Share of ideal", "Refusals", "Lost"}, rows)
}

func lostBySluice(pairings []*pairing) error {
	var errs []error
	for _, p := range pairings {
		for _, r := range p.runs {
			if p.client.target != nil && r.lost > 0 {
				errs = append(errs, fmt.Errorf("%s lost %d requests: %w", p.name(), r.lost, r.failure))
			}
		}
	}
	return errors.Join(errs...)
}
