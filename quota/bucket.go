package quota

import "time"

// Bucket is a bucket that refills in steps, called drips. The drips are timed from the
// take that left it no longer full. The zero Bucket is ready for Set.
type Bucket struct {
	capacity int64
	perDrip  int64
	interval time.Duration

	debt     int64   // how many units it lacks
	nextDrip Instant // meaningful while there is debt
	refunds  refundCap
}

// Set changes the bucket's shape, keeping its debt and its progress towards the
// next drip. Every argument must be positive.
func (b *Bucket) Set(now Instant, capacity int64, interval time.Duration, perDrip int64) {
	b.refill(now)
	if b.debt > 0 {
		b.nextDrip = now.Add(sameShare(b.nextDrip.Sub(now), b.interval, interval))
	}
	b.capacity = capacity
	b.interval = interval
	b.perDrip = perDrip
}

// sameShare returns the time that is to newWhole as part is to whole, rounded up.
func sameShare(part, whole, newWhole time.Duration) time.Duration {
	return time.Duration(product(part, int64(newWhole)).divideUp(int64(whole)))
}

// Capacity returns the most that the bucket holds.
func (b *Bucket) Capacity() int64 { return b.capacity }

// Limit returns the rate of refill.
func (b *Bucket) Limit() Limit { return Limit{Count: b.perDrip, Per: b.interval} }

// refill applies any drips that are due. It is kept apart from drip so that the compiler can inline it.
func (b *Bucket) refill(now Instant) {
	if b.debt > 0 && now >= b.nextDrip {
		b.drip(now)
	}
}

// drip applies the drips that are due, of which there is at least one.
func (b *Bucket) drip(now Instant) {
	late := now.Sub(b.nextDrip)
	drips := addCapped(int64(late/b.interval), 1)
	b.debt = max(b.debt-product(drips, b.perDrip).narrow(), 0)
	b.nextDrip = now.Add(b.interval - late%b.interval)
}

// Ready returns the first moment from now on at which n, which must not exceed
// the capacity, can be taken.
func (b *Bucket) Ready(now Instant, n int64) Instant {
	b.refill(now)
	short := b.debt - (b.capacity - n)
	if short <= 0 {
		return now
	}
	furtherDrips := (short - 1) / b.perDrip
	return b.nextDrip.Add(time.Duration(product(furtherDrips, int64(b.interval)).narrow()))
}

// Take spends n, into overdraft if need be. The take can be refunded until [Bucket.Finish].
func (b *Bucket) Take(now Instant, n int64) {
	b.refill(now)
	before := b.debt
	b.Charge(now, n)
	b.refunds.take(now, widen(before), widen(b.debt))
}

// TryTake takes 1 if the bucket has it, and reports whether it did.
func (b *Bucket) TryTake(now Instant) bool {
	if b.Ready(now, 1) > now {
		return false
	}
	b.Take(now, 1)
	return true
}

// Charge spends n for good, into overdraft if need be. It is a Take that needs no Finish.
func (b *Bucket) Charge(now Instant, n int64) {
	b.refill(now)
	if b.debt == 0 {
		b.nextDrip = now.Add(b.interval)
	}
	b.refunds.wearTo(widen(b.debt))
	b.debt = addCapped(b.debt, n)
}

// Refund gives back n of what was taken at since. The bucket then holds what it would hold
// had that take been smaller by n and the drips fallen when they did. That may be less than n more.
func (b *Bucket) Refund(now, since Instant, n int64) {
	b.refill(now)
	b.debt -= b.refunds.refund(since, widen(n), widen(b.debt)).narrow()
}

// Finish says that a take made at since will get no further refund, so that the bucket can forget
// it. Call it once for each take. Without it, the bucket may come to keep 2 MB of history.
func (b *Bucket) Finish(since Instant) { b.refunds.finish(since) }

// Owe adds the debt of another bucket, which may have another shape. That bucket's
// progress towards its next drip is kept in proportion, if its Left is known.
func (b *Bucket) Owe(now Instant, u Usage) {
	if u.Used <= 0 {
		return
	}
	b.refill(now)
	wasFull := b.debt == 0
	b.Charge(now, u.Used)
	if wasFull && u.Left > 0 && u.Left < u.Limit.Per {
		b.nextDrip = now.Add(sameShare(u.Left, u.Limit.Per, b.interval))
	}
}

// Usage returns the bucket's state.
func (b *Bucket) Usage(now Instant) Usage {
	b.refill(now)
	u := Usage{Limit: b.Limit(), Capacity: b.capacity, Used: b.debt}
	if b.debt > 0 {
		u.Left = b.nextDrip.Sub(now)
	}
	return u
}
