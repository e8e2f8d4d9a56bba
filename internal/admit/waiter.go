package admit

import "github.com/sluice/sluice/internal/list"

// Waiter is a queue's place among those that a meter has refused.
type Waiter struct {
	// Wake tells the owner to ask again. It is called with the lock held.
	Wake func()

	meter   *Meter // nil unless it waits
	line    *list.Heap[*Waiter]
	index   list.Index
	arrival uint64
}

// Index implements [list.Element].
func (w *Waiter) Index() *list.Index { return &w.index }

// waiters is those who wait for one meter, in two lines.
//
// One policy value may be shared by many thousands of keys, and waking them all for each freed
// slot would be ruinous. So waiters whose verdict depends only on their cost stand in byCost.
// None of those can start before the cheapest, which is the line's leader. Only the leader is
// woken, and it wakes the next as it leaves. Nothing is known of those in others, so all are woken.
type waiters struct {
	byCost, others list.Heap[*Waiter]
	arrivals       uint64
	due            bool // whether they are to be woken before the lock is released

	// Unless mixed is set, everyone in byCost has this standing.
	standing standing
	mixed    bool

	freed   Signal
	lending any
}

// standing is the same for waiters that compete for one parent on equal terms.
type standing struct {
	parent *Stage
	rank   int64
}

func (m *Meter) ensureWaiters() *waiters {
	if m.waiters == nil {
		m.waiters = new(waiters)
	}
	return m.waiters
}

func (ws *waiters) leader() *Waiter {
	if top := ws.byCost.Top(); top != nil {
		return top.Item
	}
	return nil
}

// Wait joins the line of the meter that refused, keeping any place that w already has there. rank
// is that of the refused job. Wait reports whether w must watch the time itself. If not, the
// waiter ahead of it will wake it.
func (w *Waiter) Wait(r *Refusal, rank int64) (watchesTime bool) {
	m := r.Meter
	if m == nil { // a pause has no line
		w.Leave()
		return true
	}
	ws := m.ensureWaiters()
	line := &ws.others
	if r.byCostAlone {
		line = &ws.byCost
	}
	if w.line != line {
		w.Leave()
		ws.arrivals++
		w.meter = m
		w.line = line
		w.arrival = ws.arrivals
	}
	if r.byCostAlone {
		m.noteStanding(standing{r.Stage.Parent, rank})
	}
	wasLeader := ws.leader() == w
	line.Set(w, r.cost, w.arrival)
	watchesTime = !r.byCostAlone || ws.leader() == w
	if wasLeader && !watchesTime {
		m.Wake() // the new leader does not know that it must watch the time
	}
	return watchesTime
}

// WaitAside is Wait for a queue that waits for several meters at once, and may go on by another than this one.
// Nobody's turn depends on it, and it always watches the time itself.
func (w *Waiter) WaitAside(r Refusal) {
	r.byCostAlone = false
	w.Wait(&r, 0)
}

// noteStanding is called for each waiter that joins byCost.
func (m *Meter) noteStanding(s standing) {
	ws := m.waiters
	switch {
	case ws.leader() == nil:
		ws.standing = s
		ws.mixed = false
	case ws.standing != s && !ws.mixed:
		ws.mixed = true
		m.Wake() // the leader may have kept its place only because it was AmongEquals
	}
}

// AmongEquals reports whether everyone in w's line is under the same parent, and has that rank.
// Whatever keeps w from its turn above that parent then keeps the others from theirs too.
func (w *Waiter) AmongEquals(rank int64) bool {
	if w.meter == nil {
		return false
	}
	ws := w.meter.waiters
	return w.line == &ws.byCost && !ws.mixed && ws.standing.rank == rank
}

// HasCompany reports whether others are in w's line, and so may be waiting for w to leave it.
func (w *Waiter) HasCompany() bool { return w.meter != nil && w.line.Len() > 1 }

// Leave gives up w's place, if it has one.
func (w *Waiter) Leave() {
	if w.meter != nil {
		w.leave()
	}
}

func (w *Waiter) leave() {
	m := w.meter
	wasLeader := m.waiters.leader() == w
	w.line.Remove(w)
	w.meter, w.line = nil, nil
	if wasLeader && m.waiters.leader() != nil {
		m.Wake()
	}
	if m.Kind.Remote && !m.Awaited() {
		m.Rule.(Remote).Deserted()
	}
}

// Awaited reports whether any queue waits for the meter.
func (m *Meter) Awaited() bool {
	return m.waiters != nil && m.waiters.byCost.Len()+m.waiters.others.Len() > 0
}

// Wake has the meter's waiters ask again before the lock is released.
func (m *Meter) Wake() {
	if m.waiters != nil {
		m.wake()
	}
}

func (m *Meter) wake() {
	m.waiters.freed.Raise(&m.Lock) // first, since a job that is running goes ahead of any that waits
	if m.Awaited() && !m.waiters.due {
		m.waiters.due = true
		m.Later(m.waiters)
	}
}

// Notify implements [Listener].
func (ws *waiters) Notify() {
	ws.due = false
	// All leave before any is woken, since one that is refused again comes straight back.
	woken := make([]*Waiter, 0, 4)
	for top := ws.others.Top(); top != nil; top = ws.others.Top() {
		woken = append(woken, top.Item)
		top.Item.leave()
	}
	for _, w := range woken {
		w.Wake()
	}
	if leader := ws.leader(); leader != nil {
		leader.Wake()
	}
}
