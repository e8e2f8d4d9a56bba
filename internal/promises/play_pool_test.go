package promises_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/scheduler"
)

// This file plays the members of pools, and the funcs of batchers.

func (p *player) addMembersAndBatchers() {
	for i, m := range p.script.Members {
		if !m.Absent {
			p.addMember(i)
		}
	}
	for i, b := range p.script.Batchers {
		to := p.target(&jobSpec{Place: b.Place, Keys: b.Keys})
		run := func(ctx context.Context, items []*played) ([]scheduler.Result[int], error) {
			return p.runBatch(ctx, i, items)
		}
		p.batchers = append(p.batchers, scheduler.NewBatcher(to, b.Most, run))
	}
}

func memberName(i int) string { return fmt.Sprint("member ", i) }

func (p *player) addMember(i int) {
	m := p.script.Members[i]
	pool, policies := p.pools[m.Pool], p.policies(place{Values: m.Values})
	p.present[i] = true
	if m.Fallback {
		pool.AddFallback(memberName(i), i+1, m.After, policies...)
	} else {
		pool.Add(memberName(i), i+1, policies...)
	}
}

func (p *player) addOrRemove(st *step) {
	switch {
	case st.Kind == removeStep:
		p.note(st, none, none)
		p.present[st.Pick] = false
		p.pools[p.script.Members[st.Pick].Pool].Remove(memberName(st.Pick))
	case !p.present[st.Pick]:
		p.note(st, none, none)
		p.addMember(st.Pick)
	}
}

// An itemError is the failure of one item in a batch that succeeds. It is the item's id.
type itemError int

func (e itemError) Error() string { return fmt.Sprint("item ", int(e)) }

// runBatch plays a batch as a job of its own, so that steps can have it report, settle and await.
func (p *player) runBatch(ctx context.Context, batcher int, items []*played) ([]scheduler.Result[int], error) {
	b := &played{jobSpec: &jobSpec{Call: batchCall, Place: p.script.Batchers[batcher].Place}, parent: none}
	results := make([]scheduler.Result[int], len(items))
	for i, item := range items {
		plan := item.nextAttempt()
		if i == 0 {
			b.Attempts = plan.asBatch()
		}
		b.items = append(b.items, item.id)
		if plan.Ends == succeeds {
			results[i].Value = valueOf(item.id, item.attempts)
		} else {
			results[i].Err = errors.Join(errScripted, itemError(item.id))
		}
	}
	p.enrol(b)
	_, err := p.funcOf(b)(ctx)
	if b.Attempts[0].Ends == fallsShort {
		results = results[1:]
	}
	return results, err
}
