// Package autosave keeps a state file up to date while its state changes.
package autosave

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/sluice/sluice/statefile"
)

const (
	// After a save, the next one waits restFactor times as long as that took, and at least minRest.
	// So saving takes at most a twentieth of the time, however large the state or slow the disk.
	restFactor = 19
	minRest    = 100 * time.Millisecond
)

// Saver saves one state to one file. Its methods are safe for concurrent use.
type Saver struct {
	path    string
	state   statefile.State
	report  func(error)
	changed chan struct{} // holds a value if the state has changed since the latest save began
	stop    context.CancelFunc
	stopped chan struct{}
}

// Start restores state from the file at path, if there is one, and saves it at once, so that a path which
// cannot be written is known before anything is spent. If another process has the file, the error matches
// [statefile.ErrInUse].
//
// Later saves follow [Saver.Changed]. One that fails is tried again, and report gets the first error of
// each run of failures, on another goroutine.
func Start(path string, state statefile.State, report func(error)) (*Saver, error) {
	err := statefile.Restore(path, state)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = statefile.Save(path, state)
	}
	if err != nil {
		_ = statefile.Release(path) // the first error says more
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Saver{path: path, state: state, report: report, changed: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{})}
	go s.keepSaving(ctx)
	return s, nil
}

// Changed asks for a save soon. It is cheap and never blocks, so call it when a request leaves and when
// its response comes.
func (s *Saver) Changed() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Stop saves once more, and gives up the file. Call it once.
func (s *Saver) Stop() error {
	s.stop()
	<-s.stopped
	return errors.Join(statefile.Save(s.path, s.state), statefile.Release(s.path))
}

func (s *Saver) keepSaving(ctx context.Context) {
	defer close(s.stopped)
	failing := false
	for {
		select {
		case <-s.changed:
		case <-ctx.Done():
			return
		}

		began := time.Now()
		err := statefile.Save(s.path, s.state)
		rest := max(minRest, restFactor*time.Since(began))
		if err != nil {
			s.Changed()
			if !failing {
				s.report(err)
			}
		}
		failing = err != nil

		select {
		case <-time.After(rest):
		case <-ctx.Done():
			return
		}
	}
}
