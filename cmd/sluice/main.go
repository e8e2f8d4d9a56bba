// Sluice keeps programs in any language within an API's rate limits.
//
//	sluice proxy [--listen 127.0.0.1:8080] [--limit "10/s, 500/min"] [--header "Name: value"] UPSTREAM
//	sluice proxy --config sluice.yaml
//	sluice run [--limit ...] [--header ...] [--output results.jsonl] [FILE]
//
// The manual is docs/command.md. The command uses only the library's exported API.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/sluice/sluice/cmd/sluice/internal/batch"
	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/proxy"
)

// subcommand is a struct of flags that can run. Its context ends at the first Ctrl-C or SIGTERM, and it returns an exit code.
type subcommand interface {
	Execute(ctx context.Context, streams cli.Streams) int
}

type arguments struct {
	Run   batch.Command `cmd:"" help:"Send a file of requests within their rate limits, and resume if it is stopped."`
	Proxy proxy.Command `cmd:"" help:"Pass requests on to an API, each when its quota has room."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once

	parser := kong.Must(&arguments{}, kong.Name("sluice"), kong.Description("Sluice keeps programs in any language within an API's rate limits."))
	parsed, err := parser.Parse(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "sluice: %s; see sluice --help\n", explain(err))
		os.Exit(cli.CannotRun)
	}
	selected := parsed.Selected().Target.Addr().Interface().(subcommand)
	os.Exit(selected.Execute(ctx, cli.Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}))
}

// explain returns the message for a mistake in the arguments. It does not quote a subcommand's stray argument, which is
// the credential if a header has been given without quotes.
func explain(err error) string {
	mistake, isMistake := errors.AsType[*kong.ParseError](err)
	hasSubcommand := isMistake && mistake.Context != nil && mistake.Context.Selected() != nil
	if hasSubcommand && strings.HasPrefix(err.Error(), "unexpected argument") {
		return "too many arguments; put quotes around a header or a limit that has spaces"
	}
	return err.Error()
}
