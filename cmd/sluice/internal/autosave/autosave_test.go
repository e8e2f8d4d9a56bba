package autosave_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/autosave"
)

var errFull = errors.New("no space left")

// counter is a state that holds one number.
type counter struct {
	value, saves atomic.Int64
	broken       atomic.Bool
	saveTakes    time.Duration
}

func (c *counter) Save(w io.Writer) error {
	c.saves.Add(1)
	time.Sleep(c.saveTakes)
	if c.broken.Load() {
		return errFull
	}
	_, err := fmt.Fprint(w, c.value.Load())
	return err
}

func (c *counter) Restore(r io.Reader) error {
	var value int64
	_, err := fmt.Fscan(r, &value)
	c.value.Add(value)
	return err
}

func contents(t *testing.T, path string) string {
	synctest.Wait()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestSavesOnChangeAndAtStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state")
		require.NoError(t, os.WriteFile(path, []byte("5"), 0o600))
		var state counter
		saver, err := autosave.Start(path, &state, func(err error) { t.Error(err) })
		require.NoError(t, err)

		time.Sleep(time.Hour)
		assert.EqualValues(t, 1, state.saves.Load(), "an idle state is not saved again")
		state.value.Add(1)
		saver.Changed()
		assert.Equal(t, "6", contents(t, path))

		state.value.Add(1)
		require.NoError(t, saver.Stop())
		assert.Equal(t, "7", contents(t, path))
	})
}

func TestSavingTakesABoundedShareOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := counter{saveTakes: time.Second}
		saver, err := autosave.Start(filepath.Join(t.TempDir(), "state"), &state, func(err error) { t.Error(err) })
		require.NoError(t, err)
		for range 990 {
			saver.Changed()
			time.Sleep(100 * time.Millisecond)
		}
		assert.EqualValues(t, 1+5, state.saves.Load())
		require.NoError(t, saver.Stop())
	})
}

func TestFailuresAreReportedOnceAndTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "state")
		var state counter
		reports := make(chan error, 100)
		saver, err := autosave.Start(path, &state, func(err error) { reports <- err })
		require.NoError(t, err)

		state.broken.Store(true)
		state.value.Add(1)
		saver.Changed()
		time.Sleep(time.Second)
		state.broken.Store(false)
		time.Sleep(time.Second)
		assert.Equal(t, "1", contents(t, path))
		require.Len(t, reports, 1)
		assert.ErrorIs(t, <-reports, errFull)

		state.broken.Store(true)
		assert.ErrorIs(t, saver.Stop(), errFull)
	})
}

func TestStartRefusesWhatItCannotUse(t *testing.T) {
	dir := t.TempDir()
	_, err := autosave.Start(filepath.Join(dir, "missing", "state"), &counter{}, nil)
	require.ErrorIs(t, err, fs.ErrNotExist)

	path := filepath.Join(dir, "notes")
	require.NoError(t, os.WriteFile(path, []byte("mine"), 0o600))
	_, err = autosave.Start(path, &counter{}, nil)
	require.Error(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "mine", string(data))
}
