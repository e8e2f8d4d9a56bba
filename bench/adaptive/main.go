// Adaptive compares policy.AdaptiveGate with failsafe-go's adaptive limiter, a fixed gate and no
// gate, on simulated servers that slow down under load and never refuse.
//
//	go run ./bench/adaptive
//
// Time is virtual and the servers are seeded, so the figures repeat.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"

	"github.com/sluice/sluice/bench/internal/report"
	"github.com/sluice/sluice/internal/slowserver"
	"github.com/sluice/sluice/policy"
)

const (
	// callers is how many jobs are ready at any time, and so the most that any gate can let through.
	callers = 1000

	// fixedSlots is a guess that suits the first server.
	fixedSlots = 32
)

// contenders make a new gate each.
var contenders = []struct {
	name    string
	newGate func() slowserver.Gate
}{
	{"AdaptiveGate", func() slowserver.Gate { return slowserver.Through(policy.NewAdaptiveGate(callers)) }},
	{"failsafe-go", newFailsafe},
	{fmt.Sprint("Gate of ", fixedSlots), func() slowserver.Gate { return slowserver.Through(policy.NewGate(fixedSlots, 0)) }},
	{"No gate", func() slowserver.Gate { return slowserver.Through(policy.NewGate(callers, 0)) }},
}

// newFailsafe returns failsafe-go's limiter with its defaults, but for the greatest limit.
func newFailsafe() slowserver.Gate {
	const defaultLeast, defaultFirst = 1, 20
	limiter := adaptivelimiter.NewBuilder[any]().WithLimits(defaultLeast, callers, defaultFirst).Build()
	return func() func(error) {
		permit, ok := limiter.TryAcquirePermit()
		if !ok {
			return nil
		}
		return func(err error) {
			if err != nil {
				permit.Drop()
			} else {
				permit.Record()
			}
		}
	}
}

// main runs as a test, since only a test can have a synctest bubble.
func main() {
	seed := flag.Uint64("seed", 1, "the seed of the servers' random times")
	run := func(t *testing.T) { compare(t, os.Stdout, scenarios(), *seed) }
	matchAll := func(_, _ string) (bool, error) { return true, nil }
	testing.Main(matchAll, []testing.InternalTest{{Name: "compare", F: run}}, nil, nil)
}

func compare(t *testing.T, out io.Writer, scenarios []scenario, seed uint64) {
	header := []string{"Server"}
	for _, c := range contenders {
		header = append(header, c.name)
	}
	var rows [][]string
	for _, s := range scenarios {
		s.world.Seed = seed
		row := []string{s.name}
		for _, c := range contenders {
			synctest.Test(t, func(*testing.T) { row = append(row, cell(s.run(c.newGate), s.world.Jobs)) })
		}
		rows = append(rows, row)
	}
	fmt.Fprintln(out, "Each cell has the share of the server's throughput until the last job starts, and the p99 of latency.")
	report.Table(out, header, rows)
}

func cell(r slowserver.Result, jobs int) string {
	p99 := fmt.Sprintf("%.1f s", r.P99.Seconds())
	if r.P99 < time.Second {
		p99 = fmt.Sprintf("%.0f ms", r.P99.Seconds()*1000)
	}
	text := fmt.Sprintf("%.0f%%, %s", r.Busy*100, p99)
	if r.Failed > 0 {
		text += fmt.Sprintf(", %.1f%% fail", float64(r.Failed)/float64(jobs)*100)
	}
	return text
}
