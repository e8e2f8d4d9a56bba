package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
)

// This file decides which lines a run has to deal with.

// statusOf returns what earlier runs did with a line.
func (r *run) statusOf(line input.Line) journal.Status {
	if r.journal == nil {
		return journal.Unfinished
	}
	return r.journal.Status(line.Number)
}

// warnOfSurprises says so if the journal makes the run send more or less than its user may expect.
func (r *run) warnOfSurprises() {
	if r.journal.StartedOver() {
		r.report.say("%s has gone, so its batch starts afresh", r.Output)
	}
	first := r.journal.FirstOrigin()
	if r.base != nil && r.journal.IsResumed() && first != urls.OriginOf(r.base) {
		r.report.say("this batch began at %s, which is not --base-url, and the lines that succeeded there are skipped; "+
			"to send them again, give another --output", first)
	}
}

// checkedLines yields the lines of source. It ends with an error if the input has changed, or the run stops.
func (r *run) checkedLines(source io.Reader) iter.Seq2[input.Line, error] {
	return func(yield func(input.Line, error) bool) {
		// A read from a pipe or a terminal cannot be interrupted, so it is left to a goroutine that nobody waits for.
		reader, writer := io.Pipe()
		defer reader.Close()
		go func() {
			_, err := io.Copy(writer, source)
			writer.CloseWithError(err)
		}()
		unwatch := context.AfterFunc(r.ctx, func() { writer.CloseWithError(r.ctx.Err()) })
		defer unwatch()

		lines := input.Lines(reader)
		if r.journal != nil {
			lines = r.journal.Check(lines)
		}
		for line, err := range lines {
			if err != nil && !errors.Is(err, journal.ErrChanged) {
				err = fmt.Errorf("reading the input: %w", err)
			}
			if !yield(line, err) {
				return
			}
		}
	}
}

// survey reads a regular file through before anything is sent, without moving its offset. So a change anywhere in
// it is noticed in time. It returns how many lines there are to deal with, or 0 for a pipe, which cannot be read twice.
func (r *run) survey(source io.Reader) (toDo int64, err error) {
	file, ok := source.(*os.File)
	if !ok {
		return 0, nil
	}
	info, statErr := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	if statErr != nil || seekErr != nil || !info.Mode().IsRegular() {
		return 0, nil
	}
	for line, err := range r.checkedLines(io.NewSectionReader(file, offset, info.Size()-offset)) {
		if err != nil {
			return 0, err
		}
		if r.statusOf(line) != journal.Succeeded {
			toDo++
		}
	}
	return toDo, nil
}

// eachLineToDo calls handle with each line that has not succeeded before.
//
// It first reads ahead, and leaves the output alone, until the last settled line has been checked. So even in a pipe, a
// change is nearly always noticed before anything is sent.
func (r *run) eachLineToDo(source io.Reader, handle func(input.Line) error) error {
	next, stop := iter.Pull2(r.checkedLines(source))
	defer stop()
	held, err := r.readPastSettled(next)
	if err != nil {
		return err
	}
	if r.journal != nil {
		if err := r.journal.Begin(r.RepeatUncertain); err != nil {
			return fmt.Errorf("--output: %w", err)
		}
	}
	for _, line := range held {
		if err := handle(line); err != nil {
			return err
		}
	}
	for {
		line, err, more := next()
		if err != nil || !more {
			return err
		}
		if r.skip(line) {
			continue
		}
		if err := handle(line); err != nil {
			return err
		}
	}
}

// readPastSettled reads up to the last line that earlier runs have settled, or as far as may be read ahead. It returns the
// lines among those that are still to do.
func (r *run) readPastSettled(next func() (input.Line, error, bool)) (held []input.Line, err error) {
	if r.journal == nil {
		return nil, nil
	}
	latest, heldBytes := 0, 0
	until := max(r.journal.LastSettled(), 1) // one line shows that the input can be read at all
	for latest < until && len(held) < readAhead && heldBytes < readAheadBytes {
		line, err, more := next()
		if err != nil || !more {
			return held, err
		}
		latest = line.Number
		if !r.skip(line) {
			held = append(held, line)
			heldBytes += len(line.Text)
		}
	}
	return held, nil
}

// skip counts a line as skipped if it succeeded in an earlier run, and reports whether it did.
func (r *run) skip(line input.Line) (skipped bool) {
	if r.statusOf(line) != journal.Succeeded {
		return false
	}
	r.report.skipped.Add(1)
	return true
}
