// Package report works out what a scheduler tells its user. It knows nothing of the
// scheduler's insides: the scheduler hands it plain facts.
//
//   - [Backlog] estimates when the last queued job of a target will start.
//   - [Busiest] picks the busiest keys of a set.
//   - [History] counts the starts and refusals of the last minutes.
//   - [Table] prints a snapshot as text.
//   - [Feed] carries events to an observer without holding up jobs.
//
// # The estimate
//
// A target's backlog is the jobs that wait at it or below it. The estimate is how long
// it will be until the last of them starts, if no more arrive. It does not simulate the
// queue. It finds the bottleneck: each limit is asked how long it would need if it were
// the only one, and the longest answer is the estimate.
//
// The first step looks at one target's own policies. The jobs cost their number times
// their mean cost, which comes from a sample of each queue. Whatever a limit cannot pay
// at once must wait for it to refill, and [quota.Usage.TimeToAdmit] says how long that
// takes. A quota that a server reports is taken to refill in full at each reset, and a pace
// that was learned from refusals to stay as it is. A pause lasts as long as it has left.
//
// Jobs often state more than they turn out to cost, and settle the difference when they
// know. So the mean cost is multiplied by the policy's cost ratio, which is what recent
// jobs cost in the end divided by what they stated. If jobs state 1,000 tokens and settle
// at 200, then 500 queued jobs count as 100,000 tokens.
//
// The second step looks down the tree. A target's backlog lasts at least as long as that
// of its slowest child.
//
// The third step looks up the tree. A job must also pass the policies of every target
// above its own, and each of those serves its waiting children in turn. Suppose that a
// parent allows one job a second, and its two children have 10 and 100 jobs waiting. The
// first child's last job is the 20th that the parent starts, so its estimate is 20
// seconds. By the same sum the second child's would be the 200th, but the parent has
// only 110 jobs, so its estimate is 110 seconds. Where the children share a unit by their
// weights, the sum is in that unit: a child with a quarter of the weight and 1,000 tokens
// waiting is done when the parent has spent 4,000.
//
// A pool's [Members] work side by side, so its backlog lasts until the jobs that they can start
// add up to the queue. The items of a batcher are taken to go in full batches.
//
// The estimate ignores priorities, backoffs, and other users of a shared policy. There is
// none while the user has paused a target that some of the jobs must pass, since nobody
// knows when it will be resumed.
package report
