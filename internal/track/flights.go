package track

import (
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// flight is one job's request, from the start of the job to its end.
type flight struct {
	id    int // its index in the table, and the mark of its claim
	links list.Links[flight]
	costs []quota.Cost

	sentAt  quota.Instant
	order   uint64 // how many requests had landed when it was sent
	waiting bool   // it has had no answer
	inAir   bool   // nor is it overdue, so it has not landed
	read    bool   // its counts have been taken in, so any more are of a request that was never charged
	adopted bool   // it was sent elsewhere first, so its order is unknown
}

type flightLinks struct{}

func (flightLinks) Links(f *flight) *list.Links[flight] { return &f.links }

// flights is the table of running jobs. Its entries are used again, so that a job
// costs no allocation.
type flights struct {
	all, free []*flight
	inAir     list.List[flight, flightLinks] // oldest first
	waiting   int64                          // how many have had no answer
	landings  uint64
}

func (fs *flights) acquire() *flight {
	if last := len(fs.free) - 1; last >= 0 {
		f := fs.free[last]
		fs.free = fs.free[:last]
		return f
	}
	f := &flight{id: len(fs.all)}
	fs.all = append(fs.all, f)
	return f
}

func (fs *flights) release(f *flight) { fs.free = append(fs.free, f) }

func (fs *flights) launch(now quota.Instant, f *flight) {
	f.sentAt, f.order = now, fs.landings
	f.waiting, f.inAir, f.read = true, true, false
	fs.waiting++
	fs.inAir.Push(f)
}

// land records that the server has counted f, if it ever will.
func (fs *flights) land(f *flight) {
	fs.landings++
	if f.inAir {
		f.inAir = false
		fs.inAir.Remove(f)
	}
}

// stopWaiting records that f has had its answer, or will get none.
func (fs *flights) stopWaiting(f *flight) {
	if f.waiting {
		f.waiting = false
		fs.waiting--
	}
}

// lastSent returns when the youngest request in the air left, or Always if there is none.
func (fs *flights) lastSent() quota.Instant {
	if f := fs.inAir.Back(); f != nil {
		return f.sentAt
	}
	return quota.Always
}

// sentAfter returns how many of the requests in the air left after t.
func (fs *flights) sentAfter(t quota.Instant) (n int64) {
	for f := fs.inAir.Back(); f != nil && f.sentAt > t; f = fs.inAir.Prev(f) {
		n++
	}
	return n
}
