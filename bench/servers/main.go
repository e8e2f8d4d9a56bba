package main

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sluice/sluice/bench/internal/measure"
)

func main() { measure.Main(run) }

func run(args []string, out, progress io.Writer) error {
	s := newSettings()
	return s.Run(args, func() error {
		err := s.validate()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		lab := newLab(ctx, s)
		defer lab.close()
		pairings, err := lab.pair()
		if err != nil {
			return err
		}
		err = lab.runAll(pairings, progress)
		if err != nil {
			return err
		}
		writeResults(out, s, pairings)
		return lostBySluice(pairings)
	})
}
