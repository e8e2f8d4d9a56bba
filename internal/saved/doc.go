// Package saved carries what policies have spent across a restart. It holds the file
// format, and matches what was saved with the policies of a program whose limits may have
// changed since. docs/restarts.md describes both for users.
//
// # Words
//
//   - A place is the entry in a file of one stage: the scheduler's, an endpoint's, a key's
//     or a limiter's. A [Path] names it.
//   - A record is what one meter saved. Places refer to records, so a meter that several
//     places share has one record.
//   - A [Counter] is what one limit of a record had spent. Its [Shape] is that limit's settings.
//   - A [History] is a counter as a rule receives it, and a [Past] is all that it may choose from.
//   - A record's heir is the meter of this process that has taken over from it.
//   - A pattern is a path with "*" for every key. Its place lists the meters that all
//     those keys share.
//
// # Saving
//
// A [Draft] is a save in progress. Its owner adds each stage to it with the lock held, and
// then writes it without the lock. Each [Rule] says what it has spent, with times counted
// from that moment. The moment itself is saved on the wall clock, which is the only clock
// that two processes share.
//
// # Restoring
//
// [Read] checks a whole file and returns a [Book], which is the places that no stage has
// claimed yet. Endpoints and keys are made on demand, so a place may stay in the book for
// a long time. [Book.Restore] hands it over when its stage exists. Until then, [Book.CopyTo]
// copies it into each new save, so that a second restart does not lose it.
//
// Handing over a place has two steps. First each meter of the stage is paired with the
// record that looks most like its earlier self. Then each limit of the meter asks
// [Past.For] for the counter that says most about it. That is usually in its own record.
// But every policy of a stage is charged for the same jobs, so a limit that is new can
// start from a neighbour's counter. [History.SpendsFor] works out how much of that counter
// falls in the new limit's span.
//
// # Counting once
//
// Restoring adds to what a meter has spent, so the same record must not be added twice. It
// could be: a file may be restored twice, or into the process that wrote it. Each record
// therefore has its meter's id, and a meter remembers the ids that it has taken in.
// [History.Known] then tells the rule to add only what it lacks.
package saved
