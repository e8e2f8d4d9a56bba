package arena

import (
	"testing"
	"testing/synctest"
	"time"
)

// idleTime is how long a client is given after a world to stop its timers and goroutines.
const idleTime = 100 * time.Hour

// epoch is a present-day moment. Virtual time begins in 2000, when a Unix timestamp was
// too small for a client to recognize as one.
var epoch = time.Date(2027, 3, 1, 9, 0, 0, 0, time.UTC)

// onVirtualTime runs play from a moment that the seed picks within an hour of the epoch,
// so that worlds begin at any point of a window that is aligned with the clock.
func onVirtualTime(t *testing.T, seed uint64, play func()) {
	synctest.Test(t, func(*testing.T) {
		phase := time.Duration(newRandom(seed, clockStream).Int64N(int64(time.Hour)))
		time.Sleep(time.Until(epoch.Add(phase)))
		play()
		time.Sleep(idleTime)
	})
}

// divideUp returns how many units it takes to cover d.
func divideUp(d, unit time.Duration) int {
	return int((d + unit - 1) / unit)
}
