package journal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"
)

// eachResult calls visit with each result in the output, and its text without the line end. It reports whether
// the file is tidy, which means that it holds whole lines of results and nothing else.
func (j *Journal) eachResult(visit func(r *Result, text []byte)) (tidy bool, err error) {
	file, err := os.Open(j.path)
	if err != nil {
		return false, err
	}
	defer file.Close()

	reader := bufio.NewReader(file)
	tidy = true
	for number := 1; ; number++ {
		line, err := reader.ReadBytes('\n')
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return false, err
		}
		text := bytes.TrimSpace(line)
		result, isResult := decodeResult(text)
		switch {
		case isResult:
			visit(&result, text)
		case len(text) > 0 && (!atEnd || !isTorn(text, number)):
			return false, fmt.Errorf("%s: line %d is not a result of sluice run; remove that line, or give another --output", j.path, number)
		}
		if atEnd {
			return tidy && len(line) == 0, nil
		}
		tidy = tidy && isResult
	}
}

// isTorn reports whether a last line that has no line end is what a kill has left of a result. If it is the
// only line, it has to begin as a result does. Otherwise nothing would show that the file is ours.
func isTorn(text []byte, number int) bool {
	start := []byte(`{"line":`)
	return number > 1 || bytes.HasPrefix(text, start) || bytes.HasPrefix(start, text)
}

// readOutput adds the output's results to the history, and notes what a rewrite would remove.
func (j *Journal) readOutput() error {
	tidy, err := j.eachResult(func(r *Result, _ []byte) {
		switch {
		case r.Uncertain:
			j.history.raise(r.Line, Uncertain)
			j.hasUncertain = true
		case r.Failed():
			j.hasStale = true
		default:
			j.history.raise(r.Line, Succeeded)
		}
	})
	j.hasStale = j.hasStale || !tidy
	return err
}

// Begin makes the output ready for [Journal.Write]. It removes a torn last line, and the results of the lines
// that will be run again, so that the output never has two results for one line.
func (j *Journal) Begin(repeatUncertain bool) (err error) {
	if j.hasStale || j.hasUncertain && repeatUncertain {
		err = j.rewrite(func(r *Result) bool { return !r.Failed() || r.Uncertain && !repeatUncertain })
		if err != nil {
			return err
		}
	}
	j.output, err = os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

// rewrite replaces the output with the results that keep approves, in one step. The copy has a fixed name,
// so that one which a kill has left does not stay for good.
func (j *Journal) rewrite(keep func(*Result) bool) error {
	info, err := os.Stat(j.path)
	if err != nil {
		return err
	}
	temp, err := os.Create(filepath.Join(j.Dir(), "output.tmp"))
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_ = temp.Chmod(info.Mode()) // file systems with one mode for all files may refuse

	buffer := bufio.NewWriter(temp) // it remembers a failed write for Flush
	_, err = j.eachResult(func(r *Result, text []byte) {
		if keep(r) {
			_, _ = buffer.Write(text)
			_ = buffer.WriteByte('\n')
		}
	})
	if err := errors.Join(err, buffer.Flush(), temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return atomic.ReplaceFile(temp.Name(), j.path)
}

// Write appends an encoded result to the output, with no buffer. The result of a line that has succeeded must
// follow its [Journal.Mark].
func (j *Journal) Write(result []byte) (int, error) { return j.output.Write(result) }
