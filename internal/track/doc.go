// Package track learns what a server allows from the server's answers. It is the inside of
// policy.Tracker, whose behaviour docs/tracker.md describes for users.
//
// A [Learner] is asked whether a job may start (learner.go), and is told what became of the
// job's request (update.go). It has three parts. Each can hold a job, and the job starts when
// none of them does.
//
// # The ramp
//
// At first nothing is known, and a burst of 1,000 requests could draw 990 refusals. The ramp
// (ramp.go) limits how many requests are unanswered at once. That number is its width. The width
// starts at one, and grows with each answer. It grows with time too, because a refusal comes back
// quickly: a request that is slow to be answered has probably been accepted.
//
// # Quota models, for a server that gives counts
//
// A quota is one of the server's limits. A reading is what one answer says about one quota: its
// counts (the limit, and how much is left) and its reset (when more comes). The learner keeps a
// model of each quota (model.go). It charges each request to every model (charge.go), and gives
// each reading to the model of its quota (readings.go). A model answers two questions (hold.go).
//
// How much may be spent now? The answer is the credit (credit.go): what the counts prove to be
// left, less the cost of the requests in flight. Say an answer shows 5 left while 2 requests are
// in flight. Then 3 more may go. If the counts fall faster than our requests explain, either
// those cost more than we know or a rival, another client, is spending the same quota. The model
// then keeps fewer requests in flight (depletion.go).
//
// When will there be more? That depends on how the quota refills, which the model recognises
// from how the counts and the reset move (refill.go, window.go). It knows three kinds:
//
//   - In a window, what was spent comes back all at once, at the reset or one window's length
//     after it was spent.
//   - A bucket (a token bucket) refills evenly until it is full. Its reset is when it will be full.
//   - A sliding window still counts the previous window's use after the reset, and lets that
//     go evenly. It and the bucket are the two gradual kinds.
//
// When the refill is due (due.go), one request goes without credit to test for it. That is a
// probe. For a gradual quota, the probes' answers tune the wait between them (interval.go).
//
// Credit needs the cost of every request, and for an LLM's tokens there is only an estimate. A
// forecast (forecast.go) then takes the place of the credit. It starts from a baseline, the most
// recent trustworthy count (baseline.go), and subtracts the likely cost of each later request. A
// likely cost is an estimate corrected by how far the counts have really fallen (calibration.go).
//
// # The pacer, for a server that gives none
//
// Without counts, the only evidence is setbacks. A setback is a refusal, which says "too many",
// or a failure, which says that the server is unavailable. The pacer (pacer.go) deals with every
// setback whose end no quota model can predict, in three steps.
//
//  1. It filters out strays: setbacks that have nothing to do with our pace (noise.go).
//  2. When setbacks mount up, it declares a blockage: a time in which the server accepts nothing
//     (blockage.go). Jobs wait while single probes go, at growing intervals.
//  3. When a probe gets through, the blockage has cleared, and the pacer draws a lesson from it
//     (lesson.go). If room came when slow requests were answered, it learns a cap on concurrency
//     (concurrency.go). Otherwise it learns a schedule (schedule.go) from the run, which is the
//     requests that were accepted between two blockages. A run and the blockage that ends it are
//     a cycle (cycle.go). For example, a run of 100 and a blockage that clears 60 s after the run
//     began suggest 100 a minute. If the blockage may have been an outage, it learns nothing.
//
// The pacer then slowly speeds up until it meets the next blockage, so that it finds a limit
// that has risen.
//
// # Promises that prove false
//
// A refusal may promise a time when there will be room, by naming a wait or by its counts. The
// learner obeys, but always leaves a gap, which grows while such promises prove false (promise.go).
//
// # Other words
//
//   - A request is in flight until it is known to have arrived, which means that the server has
//     counted it if it ever will. That is when it is answered or abandoned, or has been unanswered
//     for maxTransit. Arrivals are numbered. The numbers show whether one request was sent after
//     another's answer came, and so was surely counted after it.
//   - A request is adopted if it was sent before this learner was told of it, as when it turns
//     out to belong to another quota. Its place among the arrivals is unknown.
//   - A request's need is how much of a quota must be left for the server to accept it.
//   - A reserve is how much of a quota the user wants left for others.
//   - A hold is how long a job must wait. It is certain, firm or a guess; see the type hold.
//   - A job's last call is when it stops waiting on a guess, so that it can meet its deadline.
//   - A model lapses when its counts are too old to go by. It then holds no job.
//   - A documented limit is one that the user has stated.
//   - A fleet is several processes that share one quota (fleet.go, replay.go).
//
// Nothing here is safe for concurrent use. The policy's lock guards it.
package track
