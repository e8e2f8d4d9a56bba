// Package jobctx is the context that a job is given.
//
// context.WithCancel would do, but for three needs.
//
//  1. Most jobs wait for far longer than they run, and some never look at their context. So a
//     [Context] is a few words inside its job, and makes its channel only when Done is called.
//  2. A job's context must go on following its submitter's after the job has returned, for the
//     sake of children and response bodies. Nobody says when those are finished with it, and the
//     submitter's context may last as long as the program. An ordinary link from parent to child
//     would therefore leak for every job.
//  3. Jobs that each submit the next must not grow a chain of contexts for ever.
//
// # Words
//
//   - The base of a job's context is the nearest context above it that is not a job's. It gives
//     the values and the deadline.
//   - Its ancestors are the contexts of the jobs between it and its base: the job that submitted
//     it, the one that submitted that, and so on. An ancestor that has finished without being
//     cancelled can no longer affect it, and is dropped from the chain. That meets the third need,
//     unless a job derives a context of its own for its child: that one holds the job, as any derived
//     context holds its parent.
//   - A source is something that can end a context: its base, the cancelling of its own job or of
//     an ancestor, or its timeout.
//   - A follower is what a source must act on when it ends: a Done channel to close, or a func to
//     call.
//
// # Following a source
//
// Err asks the ancestors and the base each time, so it needs no link. Only Done and AfterFunc add a
// follower, to each of the context's sources. A source holds all but its latest channels weakly, so
// the garbage collector finds out when nobody can be waiting on one any more. That meets the second need.
//
// All the jobs whose bases share a Done channel share one source, behind one context.AfterFunc. A
// sweep after each garbage collection drops the dead followers, and lets go of a base that has none
// left. A base that cannot end, such as context.Background, needs no source at all.
//
// A job that is waiting need never call Done. A [Watcher] fails it when its context ends.
package jobctx
