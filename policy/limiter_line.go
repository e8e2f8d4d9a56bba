package policy

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/alarm"
	"github.com/sluice/sluice/internal/fairq"
	"github.com/sluice/sluice/internal/list"
	"github.com/sluice/sluice/quota"
)

// onRefusal is what a Limiter's caller does when a policy refuses it.
type onRefusal uint8

const (
	failCheaply    onRefusal = iota // it gets errRefused, which costs no allocation
	failWithReason                  // it gets a *LimitedError
	wait                            // it joins the line
)

var errRefused = errors.New("refused")

// callerLine is the blocked callers of a Limiter. They wait in the same kind of tree as a scheduler's
// jobs do, with only a root, and so keep their order and fail early by the same rules. The Limiter's
// lock must be held for every method.
type callerLine struct {
	lock   *admit.Lock
	root   fairq.Node[*caller]
	queues *fairq.Tree[*caller]
	alarms *alarm.Set

	denial admit.Denial  // for a caller that has just arrived
	hold   admit.Refusal // what last blocked the line; its answer is Yes while the line is empty

	// impatient is the callers who do not wait for a refusal. They are in the line only until the
	// server of a shared policy has replied.
	impatient []*caller
}

// caller is one blocked call.
type caller struct {
	context.Context
	line    *callerLine
	index   list.Index
	options fairq.Options
	permit  *admit.Permit

	decided chan struct{} // closed once it has left the line
	err     error         // why, unless it was admitted
}

func (c *caller) inLine() bool { return c.index != 0 }

// These methods, and those of its context, make a caller a [fairq.Job].

func (c *caller) Index() *list.Index         { return &c.index }
func (c *caller) Node() *fairq.Node[*caller] { return &c.line.root }
func (c *caller) Options() *fairq.Options    { return &c.options }
func (c *caller) Pool() *fairq.Pool[*caller] { return nil }

func (line *callerLine) init(lock *admit.Lock) {
	line.lock = lock
	line.alarms = alarm.NewSet(lock, func() {
		lock.Lock()
		defer lock.UnlockOrCrash()
		line.alarms.TimerFired(lock.Now())
		line.Dispatch()
	})
	line.queues = fairq.New[*caller](line, lock, line.alarms, &line.root)
}

// admit charges a request to a permit, or returns why not. It may release the lock meanwhile.
func (line *callerLine) admit(ctx context.Context, p *admit.Permit, request *admit.Request, how onRefusal) error {
	if how != wait && line.root.Waiting > 0 {
		line.recheck() // what holds the line may be out of date
	}
	now := line.lock.Now()
	p.Open(&line.root.Stage, request)
	allowed := p.Check(now, &line.denial)
	// Those who only await a server's reply hold no place in the order, and may be passed.
	wouldOvertake := int(line.root.Waiting) > len(line.impatient)
	if allowed && !wouldOvertake {
		return take(p, request, now)
	}
	if how != wait {
		if refusal := line.firmRefusal(); refusal != nil {
			return refusalError(refusal, now, how)
		}
	}
	return line.await(ctx, p, request, how)
}

// firmRefusal returns what turns away a caller who has just been checked and will not wait: its own
// refusal, or else the line's. It returns nil if only a server's reply is awaited.
func (line *callerLine) firmRefusal() *admit.Refusal {
	for _, r := range [...]*admit.Refusal{&line.denial.Hold, &line.hold} {
		if isFirm(r) {
			return r
		}
	}
	return nil
}

// isFirm reports whether r is a real refusal: neither a yes nor a wait for a server's reply.
func isFirm(r *admit.Refusal) bool { return r.Answer != quota.Yes && r.Answer != quota.Pending }

func refusalError(r *admit.Refusal, now quota.Instant, how onRefusal) error {
	switch {
	case r.Answer == quota.Never:
		return r.Err
	case how == failCheaply:
		return errRefused
	}
	return r.Limited(now)
}

// take charges an open permit whose policies have agreed.
func take(p *admit.Permit, request *admit.Request, now quota.Instant) error {
	err := p.Take(now)
	if err == nil && request.Timing == admit.Immediate {
		p.End(now)
	}
	return err
}

// await puts a caller into the line, and releases the lock until it has left it.
func (line *callerLine) await(ctx context.Context, p *admit.Permit, request *admit.Request, how onRefusal) error {
	c := &caller{Context: ctx, line: line, options: fairq.NewOptions(), permit: p, decided: make(chan struct{})}
	c.options.Request = *request
	if how != wait {
		c.options.NoWait = true
		line.impatient = append(line.impatient, c)
	}
	line.queues.Push(c)
	line.Dispatch()
	if c.inLine() {
		line.lock.Await(c.decided, ctx.Done())
	}
	if c.inLine() { // its context has ended
		line.Fail(c, ctx.Err())
		line.Dispatch()
	}
	return c.err
}

// recheck asks the policies about the first caller again.
func (line *callerLine) recheck() {
	line.queues.Recheck(&line.root)
	line.Dispatch()
}

// Dispatch implements [fairq.Host]. It admits every caller whose turn has come.
func (line *callerLine) Dispatch() {
	for line.queues.HasOffer() {
		line.lock.Now() // Next and take share this reading of the clock
		c := line.queues.Next()
		if c == nil {
			break
		}
		fairq.OpenAt(c.permit, c, c.Node())
		err := take(c.permit, &c.options.Request, line.lock.Latest())
		line.queues.Served(c)
		line.leave(c, err)
	}
	if line.root.Waiting == 0 {
		line.hold = admit.Refusal{}
	}
	line.turnAwayImpatient()
}

// turnAwayImpatient fails the callers who will not wait, if the one ahead of them has to.
func (line *callerLine) turnAwayImpatient() {
	if !isFirm(&line.hold) {
		return
	}
	now := line.lock.Latest()
	for len(line.impatient) > 0 {
		c := line.impatient[0]
		line.Fail(c, cmp.Or(line.queues.Hopeless(c, now), error(line.hold.Limited(now))))
	}
}

// FreePlaces implements [fairq.Host]. A Limiter has no running limit.
func (line *callerLine) FreePlaces(*caller) int { return math.MaxInt }

// Blocked implements [fairq.Host].
func (line *callerLine) Blocked(hold *admit.Refusal) { line.hold = *hold }

// Fail implements [fairq.Host].
func (line *callerLine) Fail(c *caller, err error) {
	err = line.queues.Explain(c, err)
	line.queues.Remove(c)
	line.leave(c, err)
}

// leave wakes a caller that has been taken out of the queue. err is nil if it was admitted.
func (line *callerLine) leave(c *caller, err error) {
	if c.options.NoWait {
		line.impatient = slices.DeleteFunc(line.impatient, func(other *caller) bool { return other == c })
	}
	c.err = err
	close(c.decided)
}
