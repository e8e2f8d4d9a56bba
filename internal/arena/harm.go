package arena

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// The margins by which a client may do worse than Plain. They leave room for chance, a
// cautious start and a modest number of retries.
const (
	callsPerExtraLoss = 200
	latencyPercent    = 110
	latencyMargin     = 1500 * time.Millisecond
	sentPercent       = 150
)

// A Comparison is one world of a trouble, played with a client and without.
type Comparison struct {
	Trouble string
	Seed    uint64
	Client  Outcome
	Plain   Outcome
}

// Compare plays a seed's world with a client and with [Plain].
func (tr Trouble) Compare(t *testing.T, client Client, seed uint64) Comparison {
	return Comparison{
		Trouble: tr.Name,
		Seed:    seed,
		Plain:   tr.Play(t, Plain, seed),
		Client:  tr.Play(t, client, seed),
	}
}

// Harms lists the ways in which the client did worse than [Plain]:
//
//   - "served fewer", by over 0.5% of the calls;
//   - "delayed bystanders", by over a tenth plus 1.5 s;
//   - "sent more", over 1.5 times as many requests.
func (c Comparison) Harms() []string {
	var harms []string
	if c.Client.Served < c.Plain.Served-c.Plain.Calls/callsPerExtraLoss {
		harms = append(harms, "served fewer")
	}
	if c.Client.Latency > c.Plain.Latency*latencyPercent/percent+latencyMargin {
		harms = append(harms, "delayed bystanders")
	}
	if c.Client.Sent > c.Plain.Sent*sentPercent/percent {
		harms = append(harms, "sent more")
	}
	return harms
}

// String names the world and the harms, and gives both outcomes.
func (c Comparison) String() string {
	verdict := cmp.Or(strings.Join(c.Harms(), ", "), "no harm")
	return fmt.Sprintf("seed %d, %q: %s (client %v; plain %v)", c.Seed, c.Trouble, verdict, c.Client, c.Plain)
}

// worstFirst orders worlds by the calls that the client lost, then by the delay that it
// added, then by the requests that it added.
func worstFirst(a, b Comparison) int {
	return cmp.Or(
		cmp.Compare(b.Plain.Served-b.Client.Served, a.Plain.Served-a.Client.Served),
		cmp.Compare(b.Client.Latency-b.Plain.Latency, a.Client.Latency-a.Plain.Latency),
		cmp.Compare(b.Client.Sent-b.Plain.Sent, a.Client.Sent-a.Plain.Sent),
	)
}

// A TroubleSummary sums up the worlds of one trouble.
type TroubleSummary struct {
	Name   string
	Worlds int
	Harmed []Comparison // the worlds in which the client did harm, worst first
}

// String gives the count and the worst world on one line.
func (s TroubleSummary) String() string {
	text := fmt.Sprintf("%s: harm in %d of %d", s.Name, len(s.Harmed), s.Worlds)
	if len(s.Harmed) > 0 {
		text += "; worst: " + s.Harmed[0].String()
	}
	return text
}

// A HarmReport sums up all the worlds that [Harm] played, and those of each trouble.
type HarmReport struct {
	Worlds   int
	Harmed   int
	Troubles []TroubleSummary
}

// String gives a line for the whole, and one for each trouble.
func (r HarmReport) String() string {
	lines := []string{fmt.Sprintf("harm in %d of %d worlds", r.Harmed, r.Worlds)}
	for _, trouble := range r.Troubles {
		lines = append(lines, trouble.String())
	}
	return strings.Join(lines, "\n  ")
}

// Harm compares a client with [Plain] in runs worlds of each trouble. The worlds' seeds
// count up from seed+1, and carry on from one trouble to the next.
func Harm(t *testing.T, client Client, troubles []Trouble, seed uint64, runs int) HarmReport {
	var report HarmReport
	for _, trouble := range troubles {
		summary := TroubleSummary{Name: trouble.Name, Worlds: runs}
		for range runs {
			seed++
			comparison := trouble.Compare(t, client, seed)
			if len(comparison.Harms()) > 0 {
				summary.Harmed = append(summary.Harmed, comparison)
			}
		}
		slices.SortStableFunc(summary.Harmed, worstFirst)
		report.Worlds += runs
		report.Harmed += len(summary.Harmed)
		report.Troubles = append(report.Troubles, summary)
	}
	return report
}
