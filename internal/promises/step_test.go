package promises_test

// This file applies the player's steps to the checker's records.

func (c *checker) step(e event) {
	switch st := e.Step; st.Kind {
	case submitStep:
		c.submit(e.Job, st.Job, e.Other)
	case awaitStep:
		c.await(e)
	case settleStep:
		for _, r := range c.jobs[e.Job].payers() {
			c.settle(r, st)
		}
	case observeStep:
		c.observe(c.jobs[e.Job], st)
	case sentStep, unsentStep:
		for _, r := range c.jobs[e.Job].payers() {
			c.markSent(r, st.Kind == sentStep)
		}
		c.seen[string(st.Kind)]++
	case setStep:
		c.values[st.Pick].set(c.now, *st.Spec)
	case rebuildStep:
		c.rebuild(st.Pick, st.PerKey)
	case cancelStep:
		if j := c.jobs[e.Job]; j.state == running {
			j.funcCtx.cancelled = true
		} else {
			j.withdrawn = true
		}
	case endCtxStep:
		c.jobs[e.Job].callerCtx.cancelled = true
	case pauseStep, resumeStep:
		c.find(e.Other, nil).held = st.Kind == pauseStep
	case shutdownStep:
		c.shutDown()
	case abortStep:
		c.closed = c.closed || c.draining
	case closeStep:
		c.closed = true
	case addStep:
		c.addMember(st.Pick)
	case removeStep:
		c.removeMember(st.Pick)
	case statsStep:
		c.checkCounts(e.Stats)
	case finishStep:
		for _, j := range c.jobs {
			c.must(j.state == done, "job %d hangs", j.id)
		}
		c.checkCounts(e.Stats)
		c.checkNothingLeft(e.Stats)
	}
}

// enrol adds a new job. It may leave a gap before it, for a batch that starts in this moment.
func (c *checker) enrol(j *job) {
	for len(c.jobs) <= j.id {
		c.jobs = append(c.jobs, nil)
	}
	c.jobs[j.id] = j
}

func (c *checker) submit(id int, spec *jobSpec, parent int) {
	j := &job{jobSpec: spec, id: id, submittedIn: c.moment, since: c.now, callerCtx: &scope{deadline: forever}}
	c.enrol(j)
	switch {
	case parent != none:
		j.parent = c.jobs[parent]
		j.callerCtx = j.parent.funcCtx
		c.seen["child"]++
	case spec.Context == sharedContext:
		if c.shared.cancelled {
			c.shared = j.callerCtx
		}
		j.callerCtx = c.shared
	case spec.Deadline > 0:
		j.callerCtx.deadline = c.now + spec.Deadline
	}
	j.funcCtx = &scope{parent: j.callerCtx, deadline: j.callerCtx.deadline}

	switch {
	case spec.Call.onLimiter():
		j.node = c.limiters[spec.Place]
	case spec.Call == itemCall:
		j.node = c.batchers[spec.Batcher].node
	default:
		j.node = c.find(spec.Place, spec.Keys)
	}
	j.shutOut = c.draining && j.parent == nil && !spec.Call.onLimiter()
	j.meters = j.node.allMeters()
	if spec.Call == innerCall {
		c.beginInner(j)
	}
	if !c.script.mayWaitForRoom(spec, j.parent != nil) {
		c.join(j)
	}
	if spec.Call.awaitsFunc() && j.parent != nil {
		c.beginWait(j.parent, []*job{j}, true, 0)
	}
}

// join puts a new job in its queue. A job that is refused joins too, and resolves in
// the same moment.
func (c *checker) join(j *job) {
	j.joinedIn = c.moment
	c.move(j, queued)
}

// rebuild gives every key of a set new settings. Each keeps what it has spent, as after a setter.
func (c *checker) rebuild(at int, perKey []spec) {
	c.places[at].PerKey = perKey
	for _, key := range c.find(at, []string{"a"}).parent.children {
		for i, m := range key.meters[len(key.meters)-len(perKey):] {
			m.set(c.now, perKey[i])
			running := where(m.runs, func(r *run) bool { return r.end == forever })
			// A gate that this overdraws lends by a rule of its own, which the random tests of Rebuild check.
			c.lostTrack = c.lostTrack || m.isGate() && int64(len(running)) > m.Size
			if len(key.queue) > 0 {
				c.seen["key rebuilt while jobs wait"]++
			}
			if len(running) > 0 {
				c.seen["key rebuilt while jobs run"]++
			}
		}
	}
}

func (c *checker) settle(r *run, st *step) {
	for _, m := range r.meters {
		if m.Tokens == st.Tokens {
			m.chargedExtra = m.chargedExtra || st.Actual > m.costOf(r.job)
			c.seen[m.settle(c.now, r, st.Actual-m.costOf(r.job))]++
		}
	}
}

func (c *checker) observe(j *job, report *step) {
	j.lastRun().throttled = report.For > 0
	if j.Call == innerCall {
		j.parent.lastRun().throttled = report.For > 0
	}
	for _, r := range j.payers() {
		r.seen = min(r.seen, c.now)
		// A member's refusal stays with it, even if it is global.
		spreads := report.Global && r.job.node.pool == nil
		for n := range r.site.path {
			if n == r.site || spreads {
				n.pausedUntil = max(n.pausedUntil, c.now+report.For)
			}
		}
	}
}

// markSent applies Sent or Unsent. Neither has any effect after Observe.
func (c *checker) markSent(r *run, sent bool) {
	if r.seen != forever {
		return
	}
	if r.sent != forever {
		r.takenBackAfter = append(r.takenBackAfter, c.now-r.sent)
	}
	r.sent = forever
	if sent {
		r.sent = c.now
	}
}
