// Package batch is sluice run. It sends the request on each line of its input, as fast as each host's rate limits
// allow, and writes a result for each.
//
// A line goes through these steps:
//
//	plan.go      leaves it out if an earlier run has settled it, and checks that the input is that run's
//	run.go       parses it, and queues it behind the other lines for its host
//	headers.go   gives it the headers from --header that its host may have
//	client.go    waits for its quota, sends it and reads the response
//	exchange.go  records each attempt just before it leaves, and whether the server may have acted on it
//	report.go    writes its result, and counts it
//
// A line waits twice. First it is in the run's line queue, as little more than its text, which bounds memory and lets the
// hosts take turns. Once it is under way it has a goroutine, and its request waits in the client's quota queue.
//
// Packages input, journal and spending do the reading and the remembering.
package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/cmd/sluice/internal/spending"
	"github.com/sluice/sluice/quota"
)

// Command is the arguments of sluice run.
type Command struct {
	File string `arg:"" optional:"" help:"The input, with a URL or a JSON object on each line. Default: standard input."`

	Output          string         `short:"o" placeholder:"FILE" help:"Write the results to this file, and resume if it exists. Default: standard output."`
	Limit           []string       `sep:"none" placeholder:"LIMITS" help:"The limits of each host and credential, such as \"10/s, 500/min\". Default: learn them."`
	Header          []string       `short:"H" sep:"none" placeholder:"HEADER" help:"A header, such as \"Authorization: Bearer ...\". One that may be a credential goes to one host only."`
	HeaderHost      []string       `placeholder:"HOST" help:"The hosts that get every --header, besides that of --base-url, or * for all. With neither flag: that of the first line."`
	BaseURL         string         `name:"base-url" placeholder:"URL" help:"What goes before a URL that is only a path, as in OpenAI's batch files."`
	Parallel        int            `default:"16" help:"The most requests at once for each host and credential."`
	Timeout         *time.Duration `placeholder:"DURATION" help:"The longest that one attempt may take, once it is sent. Default: 1m for GET and HEAD, and otherwise 30m."`
	MaxBody         string         `placeholder:"SIZE" help:"A larger response is an error, and 0 leaves bodies out. Default: 1 MiB for GET, and otherwise 64 MiB."`
	Grace           time.Duration  `default:"8s" help:"How long a request that is not idempotent has to finish after Ctrl-C or SIGTERM."`
	RepeatUncertain bool           `help:"Send requests again even if the server may have acted on them."`
}

// settings is a Command with its texts read.
type settings struct {
	*Command
	limits  quota.Limits
	headers *headers
	maxBody *int64   // nil without --max-body
	base    *url.URL // nil without --base-url
}

func (c *Command) settings() (*settings, error) {
	switch {
	case strings.Contains(c.File, "://"):
		return nil, errors.New("give a file of URLs, or pipe them in; a URL is not an argument")
	case c.Parallel <= 0:
		return nil, errors.New("--parallel must be positive")
	case c.Timeout != nil && *c.Timeout <= 0:
		return nil, errors.New("--timeout must be positive")
	case c.Grace < 0:
		return nil, errors.New("--grace must not be negative")
	}
	s := &settings{Command: c}
	var err error
	s.limits, err = cli.ParseLimits(c.Limit)
	if err != nil {
		return nil, err
	}
	if c.MaxBody != "" {
		size, err := cli.ParseSize(c.MaxBody)
		if err != nil {
			return nil, fmt.Errorf("--max-body %w", err)
		}
		s.maxBody = &size
	}
	if c.BaseURL != "" {
		s.base, err = input.ParseURL(c.BaseURL)
		if err != nil {
			return nil, errors.New("--base-url must be like https://api.example.com/v1")
		}
	}
	s.headers, err = newHeaders(c.Header, c.HeaderHost, s.base)
	return s, err
}

// isFile reports whether an argument names a file, and not a standard stream.
func isFile(name string) bool { return name != "" && name != "-" }

// Execute runs the batch, and returns an exit code.
func (c *Command) Execute(ctx context.Context, streams cli.Streams) int {
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it, and NotifyContext would undo that
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP) // a terminal that closes is like Ctrl-C
		defer stop()
	}
	report := &report{results: streams.Out, messages: streams.Err}
	err := c.execute(ctx, streams.In, report)
	switch {
	case errors.Is(err, errInterrupted) && isFile(c.Output):
		report.say("interrupted; run the same command again to go on")
		return cli.Interrupted
	case errors.Is(err, errInterrupted):
		report.say("interrupted; the results so far are complete lines")
		return cli.Interrupted
	case err != nil:
		report.say("%v", err)
		return cli.CannotRun
	case report.succeeded.Load() < report.done():
		return cli.SomeFailed
	}
	return cli.Succeeded
}

// execute opens the files, runs the batch and closes them.
func (c *Command) execute(ctx context.Context, source io.Reader, report *report) (err error) {
	settings, err := c.settings()
	if err != nil {
		return err
	}
	if isFile(c.File) {
		file, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	if isTerminal(source) {
		report.say("type a URL on each line, and end with Ctrl-D")
	}

	r := newRun(ctx, settings, report)
	defer r.close()
	if !isFile(c.Output) {
		return r.runAll(source)
	}

	// A failure to close matters more than an interruption, since the next run may not be able to go on.
	closeLast := func(file io.Closer) {
		if closeErr := file.Close(); closeErr != nil && (err == nil || errors.Is(err, errInterrupted)) {
			err = fmt.Errorf("saving: %w", closeErr)
		}
	}
	r.journal, err = journal.Open(c.Output)
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	defer closeLast(r.journal)
	report.results = r.journal
	r.warnOfSurprises()

	r.spending, err = spending.Open(r.journal.Dir(), r.client.quotaQueue, settings.limits, func(err error) {
		report.say("cannot save what has been spent, and will keep trying: %v", err)
	})
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	defer closeLast(r.spending)
	return r.runAll(source)
}
