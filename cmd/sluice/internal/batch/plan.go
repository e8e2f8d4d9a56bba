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
)

// This file decides which lines a run has to deal with.

// statusOf returns what earlier runs did with a line.
func (r *run) statusOf(line input.Line) journal.Status {
	if r.journal == nil {
		return journal.Unfinished
	}
	return r.journal.Status(line.Number)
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
// It holds the lines back, and leaves the output alone, until the last settled line has been checked or as many
// are held as may be read ahead. So even in a pipe, a change is nearly always noticed before anything is sent.
func (r *run) eachLineToDo(source io.Reader, handle func(input.Line) error) error {
	var held []input.Line
	heldBytes := 0
	checking := r.journal != nil
	for line, err := range r.checkedLines(source) {
		if err != nil {
			return err
		}
		if r.statusOf(line) == journal.Succeeded {
			r.report.count(&r.report.counts.skipped)
		} else {
			held = append(held, line)
			heldBytes += len(line.Text)
		}

		if checking {
			if line.Number < r.journal.LastSettled() && len(held) < readAhead && heldBytes < readAheadBytes {
				continue
			}
			checking = false
			if err := r.journal.Begin(r.RepeatUncertain); err != nil {
				return fmt.Errorf("--output: %w", err)
			}
		}
		for _, line := range held {
			if err := handle(line); err != nil {
				return err
			}
		}
		held = nil
	}
	return nil
}
