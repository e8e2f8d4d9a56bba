package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
)

const (
	format  = "sluice-run"
	version = 1

	// The journal is private, because a credential that is easy to guess can be found from a line's fingerprint.
	dirMode, fileMode = 0o700, 0o600
	outputMode        = 0o666 // less the umask, as for a shell's redirection
)

// description is the contents of run.json.
type description struct {
	Format      string      `json:"format"`
	Version     int         `json:"version"`
	FirstOrigin urls.Origin `json:"first_origin,omitempty"`
}

// Journal is an output file and what is kept beside it. Mark is safe for concurrent use, and no other method is.
type Journal struct {
	path        string // of the output, with no symbolic link in it
	lock        *flock.Flock
	slots       slots
	output      *os.File // nil before Begin
	description description

	// These describe the files as Open found them.
	history      history
	hasStale     bool // the output has failures that are not uncertain, or a torn or blank line
	hasUncertain bool
	startedOver  bool
}

// Open takes the output at path for this process, and reads what earlier runs did. It changes no output that
// exists. If there is none, the batch starts afresh.
func Open(path string) (*Journal, error) {
	j := &Journal{history: history{words: map[int]uint64{}}}
	if err := j.open(path); err != nil {
		_ = j.Close() // the first error says more
		return nil, err
	}
	return j, nil
}

func (j *Journal) open(path string) (err error) {
	j.path, err = realPath(path)
	if err != nil {
		return err
	}
	info, err := os.Stat(j.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file; leave out --output to write to standard output", path)
	case info.Size() > 0 && !exists(j.descriptionPath()):
		return fmt.Errorf("%s is not empty, and has no journal at %s to show that sluice run wrote it; "+
			"if it was moved, move its journal too, and otherwise remove it or give another --output", path, j.Dir())
	}
	if err := j.takeLock(); err != nil {
		return err
	}
	if err := j.readDescription(); err != nil {
		return err
	}
	j.slots.File, err = os.OpenFile(filepath.Join(j.Dir(), "lines"), os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return err
	}
	if !exists(j.path) || j.description.Version == 0 {
		j.startedOver = j.FirstOrigin() != ""
		return j.startAfresh()
	}
	if err := j.slots.eachActed(func(number int) { j.history.raise(number, Abandoned) }); err != nil {
		return err
	}
	return j.readOutput()
}

// realPath follows symbolic links, so that every name of an output leads to the same journal, and a rewrite
// replaces the file and not a link. The file need not exist.
func realPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	if _, err := os.Readlink(path); err == nil {
		return "", fmt.Errorf("%s is a link to a file that does not exist", path)
	}
	return path, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Dir returns the journal's directory.
func (j *Journal) Dir() string { return j.path + ".sluice" }

func (j *Journal) descriptionPath() string { return filepath.Join(j.Dir(), "run.json") }

func (j *Journal) takeLock() error {
	if err := os.Mkdir(j.Dir(), dirMode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	j.lock = flock.New(filepath.Join(j.Dir(), "lock"))
	locked, err := j.lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("%s is in use by another sluice run", j.path)
	}
	return err
}

// readDescription leaves the description zero if there is none.
func (j *Journal) readDescription() error {
	data, err := os.ReadFile(j.descriptionPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	err = json.Unmarshal(data, &j.description)
	switch {
	case j.description.Version > version:
		return fmt.Errorf("%s was written by a later version of sluice", j.Dir())
	case err != nil, j.description.Format != format, j.description.Version != version:
		return fmt.Errorf("%s is damaged", j.descriptionPath())
	}
	return nil
}

func (j *Journal) writeDescription(first urls.Origin) error {
	j.description = description{Format: format, Version: version, FirstOrigin: first}
	data, _ := json.Marshal(j.description) // strings cannot fail
	return atomic.WriteFile(j.descriptionPath(), bytes.NewReader(append(data, '\n')))
}

// startAfresh forgets an earlier batch. The output is made last, since it shows that the rest has been done.
func (j *Journal) startAfresh() error {
	if err := errors.Join(j.slots.Truncate(0), j.writeDescription("")); err != nil {
		return err
	}
	output, err := os.OpenFile(j.path, os.O_WRONLY|os.O_CREATE, outputMode)
	if err != nil {
		return err
	}
	return output.Close()
}

// StartedOver reports whether Open found the journal of a batch whose output had gone.
func (j *Journal) StartedOver() bool { return j.startedOver }

// FirstOrigin returns the origin of the batch's first request, or "" if none has been recorded.
func (j *Journal) FirstOrigin() urls.Origin { return j.description.FirstOrigin }

// SetFirstOrigin records the origin of the batch's first request.
func (j *Journal) SetFirstOrigin(first urls.Origin) error { return j.writeDescription(first) }

// Mark keeps a line's fingerprint, and whether the server may have acted on it. If so, the next run takes the line for
// uncertain, unless the output has a success for it by then.
func (j *Journal) Mark(line input.Line, mayHaveActed bool) error {
	return j.slots.write(line, mayHaveActed)
}

// Close writes the files through to the disk, and lets another process have them.
func (j *Journal) Close() error {
	var errs []error
	for _, file := range []*os.File{j.slots.File, j.output} {
		if file != nil {
			errs = append(errs, file.Sync(), file.Close())
		}
	}
	if j.lock != nil {
		errs = append(errs, j.lock.Unlock())
	}
	return errors.Join(errs...)
}
