// Package hdr reads what an HTTP response says about rate limits.
//
// [Parse] turns a status and its headers into a [quota.Report]. It knows Retry-After, every
// draft of the IETF RateLimit fields, the X-RateLimit family, and the headers of GitHub,
// Discord, OpenAI, Anthropic and many others. [ParseResponse] does the same, and also looks in
// the body where that can change the meaning of the status. To teach the package about another
// server, see [NewParser] and [Parser.WithSigns].
//
// # Words
//
//   - A quota is one of a server's limits, such as 5,000 requests an hour. Its window is that
//     hour, its counts say how much is allowed, left or used, and its reset is when more comes.
//   - A reading is what one response says about one quota. A report holds all the readings of a
//     response, and says whether it is a refusal: a request turned away because of a limit.
//   - A [Dialect] names the headers in which some server describes a quota. It gives each header
//     a role, such as limit or reset. A name with a "*" in it is a pattern, and the text that
//     the "*" matches is the wildcard.
//   - A group is the headers of a response that share a dialect and a wildcard. For example,
//     X-RateLimit-Limit-Minute and X-RateLimit-Remaining-Minute are one group.
//   - A candidate is a reading that other headers of the response may still add to.
//   - A quota policy is the IETF's term for a limit and its window, as in "100;w=60". It has
//     nothing to do with package policy.
//   - A [Sign] says what a response means where its status would mislead, as with AWS's 400 for
//     throttling or a 429 for an empty balance. It is recognised by its clues ([Clue]), each of
//     which is a header or a field of the body.
//
// # Method
//
// What the package knows of servers is data: the dialects are a table in builtin.go, and the
// signs are a table in signs.go. A response goes through four steps.
//
//  1. Its headers are looked up by name, and the known ones are sorted by precedence (names.go).
//  2. They are read one group at a time (group.go). Most groups have one header for each number
//     (counters.go), and a few have a syntax of their own (ietf.go, vendors.go). Every time,
//     however it is written, becomes a wait from the present (wait.go, date.go). A wildcard may
//     give the group its unit and window (wildcard.go).
//  3. Servers often describe one quota twice, so each candidate is merged with an earlier one
//     that it repeats (candidate.go). The candidates that remain are the readings.
//  4. The status decides whether the response is a refusal, unless a sign overrules it
//     (match.go). The body is read only if a sign fits in every other way (body.go, fields.go).
//
// # Bad input
//
// A value that cannot be read is absent. It never becomes zero, and it does not spoil the
// headers beside it. A header over 4096 bytes is ignored, and at most 128 rate headers and
// 32 quotas are read from a response.
//
// The package keeps no state between calls. It uses a timer only to give up on a body that stalls.
package hdr
