package saved

import (
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// clockPair is one moment as two clocks show it, and converts between them. Policies count
// on a timeline that belongs to their process. Files use the wall clock.
type clockPair struct {
	now  quota.Instant
	wall time.Time
}

// readClocks reads both clocks. The lock must be held.
func readClocks(lock *admit.Lock) clockPair {
	now := lock.Now()
	return clockPair{now: now, wall: now.Add(lock.Skew()).Time().UTC()}
}

func (c clockPair) toInstant(wall time.Time) quota.Instant { return c.now.Add(wall.Sub(c.wall)) }

func (c clockPair) toWall(at quota.Instant) time.Time { return c.wall.Add(at.Sub(c.now)) }
