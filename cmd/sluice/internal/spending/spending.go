// Package spending remembers what sluice run has spent of its quotas, even if it is killed.
//
// A saved state alone would forget the requests since the latest save, and saving before each request would be
// far too slow. So each request also adds a short line to a log just before it leaves. The next run restores the
// state, and charges the lines of the log that the state does not include.
//
// # Files, version 1
//
//	quota   the line {"includes":41}, and then the scheduler's saved state, which includes the requests up to number 41
//	sent    a line for each request: {"number":42,"at":"2027-01-01T12:00:00Z","key":"api.example.com #1f2e3d4c5b6a7988"}
//
// The numbers go on rising from run to run. The log is emptied whenever a run begins or ends.
package spending

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice/sluice/cmd/sluice/internal/autosave"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// stateHeader is the first line of the file quota.
type stateHeader struct {
	Includes int64 `json:"includes"`
}

// sentRequest is a line of the file sent.
type sentRequest struct {
	Number int64     `json:"number"`
	At     time.Time `json:"at"`
	Key    string    `json:"key"`
}

// Record keeps the spending of a scheduler that has one HTTP transport. Sending and Answered are safe for concurrent use.
type Record struct {
	queue  *scheduler.Scheduler
	limits quota.Limits
	saver  *autosave.Saver

	mu     sync.Mutex // guards what follows
	log    *os.File
	latest int64 // the number of the latest request in the log
}

// Open charges queue with what earlier runs have recorded in dir. limits are the transport's documented limits.
// report gets failures to save, as for [autosave.Start].
func Open(dir string, queue *scheduler.Scheduler, limits quota.Limits, report func(error)) (*Record, error) {
	const private = 0o600
	log, err := os.OpenFile(filepath.Join(dir, "sent"), os.O_RDWR|os.O_CREATE, private)
	if err != nil {
		return nil, err
	}
	r := &Record{queue: queue, limits: limits, log: log}
	r.saver, err = autosave.Start(filepath.Join(dir, "quota"), state{r}, report)
	if errors.Is(err, policy.ErrDamagedState) {
		err = fmt.Errorf("%w; remove that file to go on with a fresh quota", err)
	}
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	if err := r.emptyLog(); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Sending records a request that has been charged and is about to leave. key is its httpsched.Transport.QuotaKey.
func (r *Record) Sending(key string) error {
	defer r.saver.Changed() // a save that began before the request was logged would have it counted twice after a kill
	if len(r.limits) == 0 {
		return nil // only stated limits need the log; for learned ones, the server's next response says what is left
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest++
	return json.NewEncoder(r.log).Encode(sentRequest{Number: r.latest, At: time.Now().UTC(), Key: key})
}

// Answered notes that a response has come, which may have asked for a pause.
func (r *Record) Answered() { r.saver.Changed() }

// Close saves for the last time.
func (r *Record) Close() error {
	err := r.saver.Stop()
	if err == nil {
		err = r.emptyLog()
	}
	return errors.Join(err, r.log.Close())
}

// emptyLog must follow a save that included the whole log.
func (r *Record) emptyLog() error {
	_, err := r.log.Seek(0, io.SeekStart)
	return errors.Join(err, r.log.Truncate(0))
}

// state is a Record as a statefile.State.
type state struct{ *Record }

// Save reads the number first. A request is charged before it is logged, so the state then includes every
// request up to that number. One that starts during the save may be counted twice after a kill, but is never missed.
func (s state) Save(w io.Writer) error {
	s.mu.Lock()
	header := stateHeader{Includes: s.latest}
	s.mu.Unlock()
	if err := json.NewEncoder(w).Encode(header); err != nil {
		return err
	}
	return s.queue.Save(w)
}

// Restore restores the saved state, and then the rest of the log.
func (s state) Restore(from io.Reader) error {
	var header stateHeader
	decoder := json.NewDecoder(from)
	if err := decoder.Decode(&header); err != nil {
		return policy.ErrDamagedState
	}
	if err := s.queue.Restore(io.MultiReader(decoder.Buffered(), from)); err != nil {
		return err
	}

	s.latest = header.Includes
	missed := unsaved{counts: map[string]int64{}}
	lines := bufio.NewScanner(s.log)
	for lines.Scan() {
		var sent sentRequest
		// A line that a kill has torn belongs to a request that never left.
		if json.Unmarshal(lines.Bytes(), &sent) == nil && sent.Number > header.Includes {
			s.latest = sent.Number
			missed.counts[sent.Key]++
			missed.latest = sent.At
		}
	}
	return errors.Join(lines.Err(), missed.charge(s.queue, s.limits))
}
