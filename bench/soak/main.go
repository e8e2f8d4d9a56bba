// Soak runs millions of mixed jobs and short-lived keys through one scheduler on
// the real clock. It fails unless every future resolves as it should and, with the
// scheduler still open and its jobs' context still live, the heap and the number
// of goroutines go back to where they began.
//
//	go run ./bench/soak
//	go run -race ./bench/soak -jobs 500000 -keys 50000
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"time"

	"github.com/sluice/sluice/internal/heaptest"
)

type config struct {
	jobs, keys int
	slack      int64         // bytes that the heap may stay above its baseline
	patience   time.Duration // for one batch to resolve, and for memory to come back
}

func main() {
	log.SetFlags(0)
	var c config
	flag.IntVar(&c.jobs, "jobs", 10_000_000, "jobs to submit, not counting their children")
	flag.IntVar(&c.keys, "keys", 1_000_000, "distinct keys to use, at most one for each job")
	// Go keeps a few megabytes that follow the peak and not the total: its records of
	// goroutines, and a live context's table of children. This is under a byte a job.
	flag.Int64Var(&c.slack, "slack", 8<<20, "`bytes` that the heap may stay above its baseline")
	flag.DurationVar(&c.patience, "patience", time.Minute, "how long to wait for a future, or for memory to come back")
	flag.Parse()
	if err := run(os.Stdout, c); err != nil {
		log.Fatal("soak: ", err)
	}
}

func run(out io.Writer, c config) error {
	if c.jobs < 1 || c.keys < 0 || c.keys > c.jobs {
		return fmt.Errorf("-jobs is %d and -keys is %d: need at least one job, and from 0 to that many keys", c.jobs, c.keys)
	}
	// Closing the scheduler or cancelling this would hide a leak, so both outlast the check.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	l := newLoad(c)
	defer l.s.Close()

	before, begin := measure(), time.Now()
	if err := l.run(ctx); err != nil {
		return err
	}
	elapsed := time.Since(begin)
	l.print(out)
	fmt.Fprintf(out, "elapsed     %.1f s\n", elapsed.Seconds())

	after, err := awaitBaseline(before, c)
	cancel()
	fmt.Fprintf(out, "heap        %d kB before, %d kB at the peak, %d kB after, %d kB once the context has ended\n",
		before.heap/1000, l.peak.heap/1000, after.heap/1000, measure().heap/1000)
	fmt.Fprintf(out, "goroutines  %d before, %d at the peak, %d after\n", before.goroutines, l.peak.goroutines, after.goroutines)
	return err
}

type footprint struct {
	heap       int64
	goroutines int
}

func sample() footprint {
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return footprint{int64(m.HeapAlloc), runtime.NumGoroutine()}
}

func measure() footprint { return footprint{heaptest.Live(), runtime.NumGoroutine()} }

var errLeak = errors.New("leak")

// awaitBaseline gives idle keys the time to be dropped, and waits for the heap to
// stop falling.
func awaitBaseline(before footprint, c config) (footprint, error) {
	const keyLife = 2 * time.Second
	deadline, last := time.Now().Add(c.patience), measure()
	for {
		time.Sleep(keyLife)
		now := measure()
		back := now.heap <= before.heap+c.slack && now.goroutines <= before.goroutines
		switch late := time.Now().After(deadline); {
		case back && (late || now.heap > last.heap-last.heap/100):
			return now, nil
		case late:
			return now, fmt.Errorf("%w: %d bytes and %d goroutines above the baseline",
				errLeak, now.heap-before.heap, now.goroutines-before.goroutines)
		}
		last = now
	}
}
