package journal

import (
	"errors"
	"fmt"
	"iter"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
)

// Status is what earlier runs did with a line.
type Status int

// A line is settled unless it is Unfinished. If the files give it several statuses, the highest of these holds.
const (
	Unfinished Status = iota // it was not run, or it failed
	Abandoned                // it is uncertain, and its run was killed before it could write that
	Uncertain                // it is uncertain, and the output says so
	Succeeded
)

// history has the status of every line, in two bits each. It is sparse, so that one absurd line number costs nothing.
type history struct {
	words       map[int]uint64
	lastSettled int
}

const (
	statusBits      = 2
	statusMask      = 1<<statusBits - 1
	statusesPerWord = 64 / statusBits
)

func (h *history) status(number int) Status {
	return Status(h.words[number/statusesPerWord] >> (number % statusesPerWord * statusBits) & statusMask)
}

// raise sets a line's status, unless it already has a higher one.
func (h *history) raise(number int, to Status) {
	from := h.status(number)
	if to > from {
		h.words[number/statusesPerWord] += uint64(to-from) << (number % statusesPerWord * statusBits)
		h.lastSettled = max(h.lastSettled, number)
	}
}

// Status returns what earlier runs did with a line.
func (j *Journal) Status(number int) Status { return j.history.status(number) }

// LastSettled returns the number of the last line that earlier runs have settled, or 0. An input that
// [Journal.Check] has passed up to there is the right one.
func (j *Journal) LastSettled() int { return j.history.lastSettled }

// IsResumed reports whether earlier runs have settled any line.
func (j *Journal) IsResumed() bool { return j.LastSettled() > 0 }

// ErrChanged matches the error for an input that is not the one that the output belongs to.
var ErrChanged = errors.New("the input has changed")

// Check passes lines on, and ends with [ErrChanged] at the first settled line that differs or is missing.
func (j *Journal) Check(lines iter.Seq2[input.Line, error]) iter.Seq2[input.Line, error] {
	return func(yield func(input.Line, error) bool) {
		next := 1
		for line, err := range lines {
			if err == nil {
				err = j.checkLine(next, line)
			}
			if !yield(line, err) || err != nil {
				return
			}
			next = line.Number + 1
		}
		if next <= j.LastSettled() {
			yield(input.Line{}, j.changed(j.LastSettled(), "is missing"))
		}
	}
}

// checkLine checks a line, and the blank lines and comments before it, which begin at number first.
func (j *Journal) checkLine(first int, line input.Line) error {
	for number := first; number < line.Number; number++ {
		if j.Status(number) != Unfinished {
			return j.changed(number, "is now blank or a comment")
		}
	}
	if j.Status(line.Number) == Unfinished {
		return nil
	}
	same, err := j.slots.matches(line)
	if err == nil && !same {
		return j.changed(line.Number, "is different")
	}
	return err
}

func (j *Journal) changed(number int, how string) error {
	return fmt.Errorf("%w since %s was written: line %d, which has been run, %s. Put it back and add new lines at the end, or give another --output",
		ErrChanged, j.path, number, how)
}
