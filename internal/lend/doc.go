// Package lend lets a job that is awaited run in the slots of the jobs that wait for it.
//
// Parents that fill a gate and then await children would otherwise wait for ever, since the children
// need the slots that the parents hold. A parent is idle while it is blocked, so a child can use its slot
// and the gate still has no more jobs at work than it has slots. A job with several goroutines counts as
// idle while any one of them is blocked, since nothing shows what the others are doing.
//
// # Words
//
// Package admit defines meter and stage, and package fairq rank.
//
//   - A gate is anything that gives each running job a slot: a policy, or a scheduler's running limit. A
//     Tracker is one too, though its slots are only its guess at what a server can take.
//   - A [Party] is a job that awaits another or is awaited. Other jobs have no record here.
//   - A running party is working, awaiting (blocked on other jobs), or returning (no longer blocked, but
//     held until nobody else is working in its slots).
//   - A [Wait] is one call in which a job is blocked on other jobs: on one, as in Await, or on many, as in Map.
//   - A wait's candidate is the one queued job for which it is finding slots.
//   - A candidate's lenders are the running jobs that depend on it: those that await it, the jobs that they
//     descend from, those that await any of them, and so on.
//   - A share is one party's part in a slot. A slot's shares form a chain, in which each has borrowed from
//     those before it. Only the last may lend the slot on. Waits that want it stand in that share's line.
//   - A loan is the terms on which a candidate waits in the queues: ahead of other jobs, and needing no
//     slot where it has borrowed one. A recall takes a borrowed slot back from a job that has yet to start.
//
// # Lending
//
// A slot is lent only when its gate has none free, when no job is working in it, and after the gate's
// cooldown. The borrower pays every other policy as usual. Take a gate of 1:
//
//	                     the slot's chain    working in it
//	P starts             P                   P
//	P awaits C           P, C                C
//	C awaits G           P, C, G             G
//	G ends               P, C                C
//	C ends               P                   P
//
// A blocked wait lends in passes (pass.go). Each pass starts afresh: it chooses the candidate (candidate.go), gives it
// what slots it can (lend.go), and listens for everything that could make the next pass come out differently.
//
// A pool's job borrows at the gates of one member, though it may start on any. A batcher's item hands what it has borrowed to
// its carrier, which is the job that runs its batch.
//
// # Returning
//
// A wait can be over while a borrower still runs, as when another child's result arrives first. The borrower
// then moves to a slot of its own as soon as the gate has one free, ahead of every queued job. Until then the
// lender works only when nobody else is working in the shared slot. A returning job thus waits only for jobs
// that are working, and never for one that is blocked here.
//
// A borrower that returns waits for its lender in the same way. In two cases a returning job is not held:
//
//   - Its wait's context has ended, and the other job is its kin: no guest stands between them in the chain. One of
//     the two may be stuck until the other goes on, as when a parent cancels a child that has taken too long.
//   - The gate is a Tracker. A guess is not worth the delay, and the borrower never moves.
//
// # Cycles of gates
//
// Lenders cannot help when parents fill gate A and await children at gate B, while other parents fill B and
// await children at A. cycle.go finds such a cycle, and opens its gates. An open gate lends any idle slot to
// any candidate, which is then a guest (guest.go). Gates that open together are a [Family].
//
// # Locking
//
// Jobs that await each other come to share one lock, even across schedulers. It must be held, except for the
// calls that [Wait] lists.
package lend
