//go:build !race

package scheduler_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

func TestRebuiltKeyStaysSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		defer s.Close()
		keys := s.PerKey("tenant", eachKey(func() *policy.Rate { return oneEvery(time.Hour) }))
		each := bytesEach(20_000, func(i int) {
			key := "tenant-" + strconv.Itoa(i)
			_, err := scheduler.Do(t.Context(), keys.For(key), returnsOne)
			require.NoError(t, errors.Join(err, keys.Rebuild(key)))
		})
		assert.Less(t, each, 450.0)
	})
}
