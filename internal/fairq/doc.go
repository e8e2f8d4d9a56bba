// Package fairq holds the jobs that wait, and decides which of them is next. The scheduler and the
// Limiter both use it, and differ only in what they do with a job whose turn has come.
//
// # Words
//
//   - A [Node] is a target's place in the [Tree]: the root, an endpoint or a key. Its stage has its
//     policies.
//   - A node has a queue for as long as jobs wait at it or below it.
//   - A job's rank is its priority, or above every priority if a running job is blocked on it (rank.go).
//   - A queue offers its parent one job: the best of its own and of those that its children offer.
//     The best has the highest rank. Among equal ranks, the queue's own jobs and each of its
//     children are siblings, which get fair shares.
//   - A queue is blocked while a policy of its node refuses the job that it would offer. It then
//     offers nothing.
//   - A node is suspended between its user's Pause and Resume. Its queue then offers nothing either.
//   - The [Host] is the scheduler or Limiter that owns the tree, and starts its jobs.
//   - A guess is a refusal by a Tracker that suspects a limit and has not proved it.
//
// # Who is next
//
// [Tree.Next] takes the job that the root offers, and asks the policies on that job's path. If they
// agree, that job is next. If not, it blocks the queue of the lowest node that refused, and tries
// again with whatever the root offers now.
//
// Two things follow. A job that is held by its own endpoint delays nobody outside it, since only
// that endpoint's queue is blocked. And a costly job keeps its place, since a blocked queue does not
// offer the cheaper jobs behind it. A pool's idle member is the exception, as below.
//
// A queue is unblocked when the time named by the refusal comes, when the policy reports a change,
// or when a better job arrives. Nothing polls. The cost of each step is the depth of the tree, and
// at most the logarithm of a queue's length.
//
// # Fair shares
//
// While the jobs of siblings have the same costs and weights, the siblings take turns: one that has
// been served, or has just arrived, goes to the back. Once two differ, their parent opens a ledger,
// which does fair queuing.
//
//   - The scarce unit is what the parent's path is short of: tokens, requests, or simply starts.
//     [admit.Scarcity] works that out. A job's price is its cost in that unit.
//   - A job's step is its price divided by its weight.
//   - Each sibling is a contender. Those that offer jobs of one rank are in a contest.
//   - A contest has a clock, which counts service and not time. When it moves by 1, each contender in
//     the contest earns as many units as its weight.
//   - A contender's tag is what the clock will show when it has earned the price of its job.
//
// The lowest tag is next, and equal tags go in turn. Starting that job moves the clock to its tag.
// Say that A's jobs cost 100 and B's 250. A's tags are 100, 200, 300 and so on, and B's 250, 500.
// The order is A A B A A B A, and by 500 each has had 500.
//
// A sibling that arrives counts from the present clock, so it has banked nothing by being away. A
// costly job's tag stands still while the clock moves, so it cannot starve. If a job turns out to
// cost more or less, the difference is added to what its contender owes, which moves the next tag.
// A refund counts only as far as it is of use to the limit; see [admit.Scarcity.Lost].
//
// Kubernetes' queueset works in this way too, except that its clock runs with time at the rate of
// the server. Here that rate is often unknown, so the clock is read off the jobs, as in Golestani's
// self-clocked fair queuing. Two siblings that both wait then stay within one step of each, added
// together, of their shares.
//
// A blocked sibling has no claim on what its parent gives out meanwhile, even the whole of a window.
// To keep room for it would delay others for a job that its own endpoint holds. To serve it first
// afterwards would not help, since it is blocked again as soon as the next window opens.
//
// Each level of the tree has its own ledger, and a job is charged in all those on its path.
//
// # Tenants
//
// A tenant is a node with no policy, in a set below its job's target. The set's ledger orders the tenants. Their jobs are
// checked at the target, and it is the target's queue that a refusal blocks, or that waits for a pool's members.
//
// Every node above a tenant has the weight of the contest below it, added up (tenants.go). So tenants share by weight
// wherever they wait, and a target's own jobs count as one tenant among them.
//
// A tenant's own queue is blocked only to keep part of a window for the others (ration.go).
//
// # Pools
//
// A [Pool]'s job waits at one node and is charged at another, a [Member]. The members are in tiers: the
// ordinary ones, and then the fallbacks, by how long a job must face waiting before they help.
//
// Checking such a job asks every member, and the one with most to spare gets it (choose.go). If none
// agrees, the queue is blocked until any of them may. A member that would stand idle meanwhile takes a job
// from further back (overtake.go). A member whose jobs keep failing is avoided (record.go).
//
// # Batches
//
// A batcher's items are jobs with a node to themselves. When the first is next, the host starts it with
// the others as one [Batch]. The tree's only part is to hold that item for longer than its own costs
// need, so that the batch can grow (batch.go).
//
// # Failing early
//
// A job should not wait for an hour with a deadline of a minute. It fails as soon as a wait that is
// certain, as admit.Denial defines it, reaches past its deadline. Next sees only the front of each
// queue, so the tree also checks a job when it arrives, and looks through a queue when a long wait
// begins.
//
// The lock that a tree is made with guards it.
package fairq
