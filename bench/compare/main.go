// Compare measures Sluice beside the stacks that Go programs use for the same work,
// and prints Markdown tables.
//
//	go run ./bench/compare
//	go run ./bench/compare -run 'jobs/procs=2/submitters=8' -alone -cpuprofile cpu.prof
//	go run ./bench/compare -run '^ctx-done/' -chart docs/jobs.svg
//
// # Method
//
// The contenders of a row take turns in one process, each on a freshly collected
// heap, and a different one starts each round. A figure is the median of the rounds.
// Rows run at GOMAXPROCS 1 and 2. Every contender has a cancellable context, and
// every result is checked. Time is wall time divided by the operations. Allocations
// and bytes include the job's closure, but not the slice that keeps the futures.
//
//   - jobs: a million closures that return their own number, under a rate of 10⁹ a
//     second and a cap of 64 at once. Each submitter submits its share and then awaits
//     it. The peers' jobs call x/time/rate's Wait.
//   - ctx-done, ctx-timeout, ctx-unused: as jobs, but the peer also gives each job a
//     context of its own, which it cancels when the job ends. One peer makes it when the
//     job is submitted, so that it can cancel a waiting job as a future can. The other
//     makes it inside the job, which is cheaper. The job selects on its context's Done
//     channel, derives a timeout from the context, or ignores it.
//   - ctx-done-background: as ctx-done, but submitted with context.Background.
//   - ctx-done-request: as ctx-done, but each job is submitted with a new context, awaited,
//     and then has that context cancelled, as in a server's handler. ctx-done-request-do
//     is the same through Do.
//   - child-do, child-await: as ctx-unused, but each job awaits a child on a second
//     scheduler or pool, with Do or with Submit and Await. Figures are for the pair.
//   - do: one job at a time under the same limits, each awaited before the next.
//   - allow, chain: one limiter or three, which always say yes. The peers ask their
//     three in turn, so unlike a Chain they are not all or nothing.
//   - waiting: a million jobs behind a spent rate. Bytes are the heap and stacks that
//     stay live. Time runs from cancelling their context until every future has been
//     seen to fail; pond's workers empty its queue after that, untimed.
//   - keys: as jobs, in turn over 100,000 keys with a rate each, made on first use.
//   - idle-key: one job on each of 100,000 keys whose rate takes an hour to recover.
//     Bytes are what then stays live, without the key's text.
//   - http: GETs with a bearer token, straight through each RoundTripper to an in-memory
//     server, whose own cost is in both figures. Both keep a limit that never binds and
//     are ready to retry. Sluice also parses and follows the X-RateLimit headers.
//   - pacing: half a second's work at a rate that binds, with a burst of a hundredth
//     of a second's. Limiters have 64 waiting goroutines; the scheduler gets every job
//     at once, behind a gate of 64, and its CPU time includes submitting and awaiting
//     them. Share is the rate reached after the first burst. "Over" is the most by
//     which any span's starts passed burst + rate × span. A start is timed by the work
//     itself, so a goroutine that loses its processor just after admission can add one.
package main

import (
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/bench/internal/report"
)

func main() { measure.Main(run) }

var procCounts = []int{1, 2}

// settings is what the command line chose.
type settings struct {
	*measure.Flags
	scale    float64
	alone    bool
	progress io.Writer
}

func (s *settings) scaled(n int) int { return int(float64(n) * s.scale) }

func run(args []string, out, progress io.Writer) error {
	s := &settings{Flags: measure.NewFlags("compare", "jobs/procs=2/submitters=8/pond or pacing/procs=1/rate=1000", 5), progress: progress}
	s.Float64Var(&s.scale, "scale", 1, "multiply the amount of work by this")
	s.BoolVar(&s.alone, "alone", false, "leave out the peers, as for a profile")
	chart := s.String("chart", "", "draw the ctx-done rows in this .svg or .png `file`")
	return s.Run(args, func() error {
		if !(s.scale >= 0.001 && s.scale <= 10) {
			return errors.New("-scale must be from 0.001 to 10")
		}
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
		heats, err := runRaces(s)
		if err != nil {
			return err
		}
		paces, err := runPacing(s)
		if err != nil {
			return err
		}
		if len(heats)+len(paces) == 0 {
			return measure.ErrNoRows
		}
		fmt.Fprintf(out, "%s. Medians of %d rounds, at scale %g.\n", report.Machine(), s.Rounds, s.scale)
		writeHeats(out, heats)
		report.Table(out, pacingHeader, paces)
		if *chart == "" {
			return nil
		}
		return drawChart(*chart, heats)
	})
}
