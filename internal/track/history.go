package track

import (
	"sort"
	"time"

	"github.com/sluice/sluice/quota"
)

// history records when amounts were spent, in bounded memory. When it is full, neighbouring
// entries are merged under the later time, which can only make a replay wait longer.
type history struct {
	entries []entry
	base    int64 // the total before the first entry
}

// entry is the running total at a moment.
type entry struct {
	at    quota.Instant
	total int64
}

// totalBefore returns the running total before entry i.
func (h *history) totalBefore(i int) int64 {
	if i == 0 {
		return h.base
	}
	return h.entries[i-1].total
}

func (h *history) total() int64 { return h.totalBefore(len(h.entries)) }

// add records n at the given time, or with the latest entry if that is later.
func (h *history) add(at quota.Instant, n int64) {
	if last := len(h.entries) - 1; last >= 0 && at <= h.entries[last].at {
		h.entries[last].total += n // remove counts on one entry for each moment
		return
	}
	h.entries = append(h.entries, entry{at, h.total() + n})
	if len(h.entries) == maxEntries {
		h.coarsen()
	}
}

// coarsen keeps only the last entry of each short span of time, and all of the newest quarter.
func (h *history) coarsen() {
	all, newest := h.entries, maxEntries-maxEntries/4
	grain := all[newest].at.Sub(all[0].at)/(maxEntries/4) + 1
	span := func(e entry) time.Duration { return e.at.Sub(0) / grain }
	h.entries = all[:0]
	for i, e := range all {
		if i >= newest || span(e) != span(all[i+1]) {
			h.entries = append(h.entries, e)
		}
	}
}

// remove takes back one that was added at the given time.
func (h *history) remove(at quota.Instant) {
	for i := len(h.entries) - 1; i >= 0 && h.entries[i].at >= at; i-- {
		h.entries[i].total--
	}
}

// reaching returns the index of the entry that holds the nth last unit.
func (h *history) reaching(n int64) int {
	rest := h.total() - n
	return sort.Search(len(h.entries), func(i int) bool { return h.entries[i].total > rest })
}

// timeOf returns when the nth last unit was spent, or Always if there were fewer. n must
// be positive.
func (h *history) timeOf(n int64) quota.Instant {
	if n > h.total()-h.base {
		return quota.Always
	}
	return h.entries[h.reaching(n)].at
}

// since returns what was spent after t.
func (h *history) since(t quota.Instant) int64 {
	first := sort.Search(len(h.entries), func(i int) bool { return h.entries[i].at > t })
	return h.total() - h.totalBefore(first)
}

// keep forgets what came before the last n units, once that is half of the entries.
func (h *history) keep(n int64) {
	half := len(h.entries) / 2
	if half > 0 && h.total()-h.totalBefore(half) >= n {
		h.base = h.totalBefore(half)
		h.entries = h.entries[:copy(h.entries, h.entries[half:])]
	}
}
