package promises_test

import "time"

// windows is the model of a Windows.
type windows struct{ all []window }

// A window is the history of one span.
type window struct {
	span
	margin time.Duration
	hits   []hit

	// A fixed window last opened at opens. sent has the hits since then, but for the
	// refunds that came after their request had arrived.
	opens time.Duration
	sent  []hit
}

// A hit is one charge or, if n is negative, one refund.
type hit struct {
	run *run
	at  time.Duration
	n   int64
	// late marks a charge that was settled after its request had arrived. It counts from
	// when it was settled, and not from the arrival.
	late bool
}

func (ws *windows) fits(at time.Duration, cost int64) answer {
	fits := yes
	for _, w := range ws.all {
		switch {
		case w.Kind == fixedSpan && w.lostAnArrival():
			fits = maybe
		case w.Kind != unlimitedSpan && w.used(at)+cost > w.Count:
			return no
		}
	}
	return fits
}

// lostAnArrival reports whether a request was taken back after its margin had run out. A fixed
// window that was timed from that arrival is free to end later than the model would have it.
func (w *window) lostAnArrival() bool {
	for _, h := range w.hits {
		for _, after := range h.run.takenBackAfter {
			if after >= w.margin {
				return true
			}
		}
	}
	return false
}

func (ws *windows) charge(r *run, cost int64) {
	for i := range ws.all {
		ws.all[i].add(r.start, hit{run: r, at: r.start, n: cost})
	}
}

func (ws *windows) settle(now time.Duration, r *run, change int64) string {
	for i := range ws.all {
		w := &ws.all[i]
		if change < 0 {
			// A refund comes off the original charge, and expires with it.
			w.add(now, hit{run: r, at: r.start, n: change})
		} else {
			w.add(now, hit{run: r, at: now, n: change, late: w.arrival(r) <= now})
		}
	}
	return "settled"
}

func (ws *windows) configure(_ time.Duration, to spec) {
	for i, s := range to.Spans {
		w := &ws.all[i]
		w.span = s
		w.margin = to.marginOf(s)
	}
}

func (p spec) marginOf(s span) time.Duration {
	if p.Margin == unstated {
		return min(s.Per, time.Second)
	}
	return p.Margin
}

// monthEnd returns the end of the billing month that a time is in. It counts the days itself, as the library
// leaves that to package time.
func (w *window) monthEnd(at time.Duration) time.Duration {
	firstOfMonth := monthsLag // a case begins on 1 January 2000, and every fourth year of that century is a leap year
	for month := 0; ; month++ {
		days := []int{31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}[month%12]
		if month%48 == 1 {
			days++
		}
		if billed := firstOfMonth + time.Duration(min(w.BillingDay, days)-1)*day; billed > at {
			return billed
		}
		firstOfMonth += time.Duration(days) * day
	}
}

// arrival returns the latest time at which r's request can reach the server.
func (w *window) arrival(r *run) time.Duration { return min(r.sent+w.margin, r.seen, r.end) }

// hitArrival returns the arrival from which a hit is timed.
func (w *window) hitArrival(h hit) time.Duration {
	if h.late {
		return h.at
	}
	return w.arrival(h.run)
}

// add records a hit that is made now. A charge opens a fixed window if the last one is over.
func (w *window) add(now time.Duration, h hit) {
	if w.Kind == fixedSpan {
		if h.n > 0 && w.isOver(now) {
			w.opens = now
			w.sent = nil
		}
		refundedOnItsWay := h.n < 0 && w.arrival(h.run) > now
		if h.n > 0 || refundedOnItsWay {
			w.sent = append(w.sent, h)
		}
	}
	w.hits = append(w.hits, h)
}

// firstArrival returns when something first arrives in a fixed window, or forever.
func (w *window) firstArrival() time.Duration {
	arriving := map[time.Duration]int64{}
	for _, h := range w.sent {
		arriving[w.hitArrival(h)] += h.n
	}
	first := forever
	for at, n := range arriving {
		if n > 0 {
			first = min(first, at)
		}
	}
	return first
}

// isOver reports whether a fixed window counts nothing, and the server's has surely closed.
func (w *window) isOver(now time.Duration) bool {
	if len(w.sent) == 0 {
		return true
	}
	latestOpening := w.firstArrival()
	if latestOpening == forever {
		latestOpening = w.opens
	}
	return now >= latestOpening+w.Per && w.used(now) == 0
}

func (w *window) used(at time.Duration) (n int64) {
	for _, h := range w.hits {
		if w.counts(h, at) {
			n += h.n
		}
	}
	return n
}

// counts reports whether h still counts at a given time.
func (w *window) counts(h hit, at time.Duration) bool {
	arrival := w.hitArrival(h)
	switch {
	case w.Kind == monthSpan:
		return at < arrival+w.Per && at < w.monthEnd(arrival)
	case w.Kind == calendarSpan:
		return at < arrival-(arrival+zoneOffset)%w.Per+w.Per
	case w.Kind == fixedSpan && arrival < w.opens:
		return false
	case w.Kind == fixedSpan && arrival < w.opens+w.Per:
		return at < w.firstArrival()+w.Per
	default:
		return at < arrival+w.Per
	}
}
