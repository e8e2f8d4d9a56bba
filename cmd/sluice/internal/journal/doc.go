// Package journal lets sluice run resume. It keeps the output file, and beside it what the results do not say.
//
// A line of the input is settled if it must not simply be run again. There are two ways for that to happen:
//
//   - It succeeded. Only the output says so, which means that a result and its record cannot disagree.
//   - It is uncertain: its request is not idempotent, has left, and has neither succeeded nor been turned down.
//     The line is marked before the request leaves, so a kill at any instant cannot hide that.
//
// A settled line's fingerprint is kept, and the line must be the same in the next run. Any other line may change.
//
// # Files, version 1
//
// The journal of results.jsonl is the directory results.jsonl.sluice.
//
//	run.json   {"format":"sluice-run","version":1,"first_origin":"https://api.example.com"}
//	lines      a slot of 16 bytes for each line of the input; see slots.go
//	lock       empty; the running process locks it
//
// Package spending keeps its files there too, under the same version.
package journal
