// Package httpsched is an HTTP client that keeps within a server's rate limits.
//
// [NewClient] needs no configuration. It queues requests, learns the limits from the
// headers of each response or else from refusals, and sends a refused request again when
// its quota returns. [NewTransport] does the same for a client of your own.
//
// Quotas are kept for each host and credential, and are split among routes as the server's
// responses show. [WithKey], [WithRoute] and [ContextWithTarget] arrange them otherwise.
// [ContextWith] gives a request a priority, a cost or a timeout. [WithFleet] shares the
// quotas with other processes. [WithCredentials] spreads a host's requests over several
// credentials.
//
// GitHub, Discord and the LLM vendors document limits that their responses do not state.
// The client recognises these vendors and keeps those limits too, unless it has
// [WithoutVendorRules]. It never sends a request whose signature has expired: see
// [ErrSignatureExpired].
//
// A request is sent again only if its body can be replayed and a repeat is harmless: the
// request was refused, it never left, its method is idempotent, it has an Idempotency-Key,
// or it only runs an LLM. When the client gives up on a request, the caller gets the last
// response or error.
//
// # How it works
//
// The rest of this overview is for those who change the package.
//
// A [policy.Tracker] learns one quota and decides when its requests may go. This package
// answers the three questions that a tracker cannot: which requests share a quota, which
// requests a refusal should hold back, and whether to try again. It uses only the exported
// API of package scheduler.
//
// # Words
//
// What comes of an attempt:
//
//   - An outcome is the response, or the error in its place.
//   - A refusal is a response that says "too many requests". A failure is a network error,
//     a 502 or a 504. A 503 may be either.
//   - A setback is a refusal or a failure. Any other outcome, even a 404, is good, and its
//     request has been served.
//   - A named wait is a refusal's Retry-After, or the like. A bare refusal names none.
//   - Counts are the headers that say how much of a quota is left. A sample is the counts
//     of one response.
//   - A streak is a run of setbacks with no good outcome among them.
//
// How requests are grouped:
//
//   - An account is one credential at one host. Its label is its key in the scheduler.
//   - A requester is whose request it is, secrets and all. An account's owner is the same
//     with the secrets hashed (key.go).
//   - A scope is a set of an account's requests. Scopes nest, as the example below shows.
//   - A bucket is a queue with a tracker, for requests that are believed to share a quota.
//     A request waits in the bucket of the narrowest of its scopes that has one.
//   - A scope is busy while it has a request under way: one that is queued, in flight or
//     backing off.
//   - The directory holds a transport's accounts, scopes and buckets, under one lock.
//
// These are the scopes of GET /users/42?page=2, from the widest to the narrowest:
//
//	all      every request of the account
//	group    the reads whose path begins with /users
//	route    GET /users/*, where * is any segment with a digit
//	url      GET /users/42?page=2
//	own      this one request, over all its attempts
//
// # Which requests share a quota
//
// A new route starts in its group's bucket, or else in the account's first. Each response
// with counts then assigns the route to a bucket (assign.go). That is easy if the server
// names the quota. Otherwise the counts are compared with each bucket's latest sample
// (sample.go): 49 left just after 50 is the same quota, and 99 left just after 50 is not.
// The route's queued requests move with it.
//
// A route that waits in a spent bucket gets no response, so a wrong guess would never be
// found out. The directory therefore probes such a route: it gives the route a new bucket,
// from which one request leaves at once (probe.go).
//
// # Which requests a refusal holds
//
// One broken URL must not stop a host, so a setback is blamed on the narrowest scope that
// explains it (blame.go). There are three degrees:
//
//   - The setback is isolated: no tracker reacts to it, and the request backs off alone.
//   - A scope is quarantined: it gets a bucket of its own, which sits out the named wait.
//   - The whole bucket is blamed, and its tracker pauses or slows down.
//
// Blame widens as more requests are refused (evidence.go). It narrows when a scope is
// overtaken, which means that other requests are served between two of its setbacks. Under
// a limit that can be bad luck. Where no limit accounts for it, it is a strike against the
// scope (streak.go).
//
// # Whether to try again
//
// A setback that is likely to pass, such as a spent quota or an outage of a host that was
// serving, is waited out for up to the maximum wait of [WithMaxWait]. Any other is given
// under two minutes (giveup.go). Retries that no tracker spaces out are paid for from a
// budget (retry.go).
//
// When the client gives up on a bucket, it abandons it: the requests are sent once each,
// as a plain client would send them. If the server has named a wait, it closes the bucket
// instead, and the requests fail unsent. A good outcome in the bucket undoes either.
//
// # Vendors and fleets
//
// Package internal/vendors is a table of what vendors document. It gives each request a
// plan: its quota, its costs and the limits that apply (vendor.go, vendorlimits.go).
//
// In a fleet the trackers are shared through Redis (fleet.go). That helps only if all the
// members put a request in the same bucket. So they give buckets the same ids
// (fleetbucket.go), publish their assignments (fleetpublish.go), and adopt each other's
// (fleetadopt.go).
//
// # Pools
//
// A pool is the credentials that [WithCredentials] gives one origin, which is a host and a
// port (origin.go). Its requests wait outside any account, and enter one only when the
// scheduler has chosen it (pool.go).
//
//   - A lane is the waiting requests that belong in the same bucket, whichever credential
//     they get. Usually that is one route (lane.go, lanekey.go).
//   - A stand-in is a request that is never sent. A lane has one in each account, which
//     shows where the lane's requests would wait there.
//   - The lead is the credential whose buckets decide which lanes share a queue.
//   - A credential's suitability for a lane depends on its rest and on its bucket. The
//     lane's requests may start on the most suitable ones (laneupdate.go).
//   - A rejection is a response that turns a credential away, such as a 401. The credential
//     is set aside for a rest, and is then on trial until it is served (availability.go).
//   - An appeal is a request's attempt on a credential that has already rejected it.
//   - A credential is proven bad once another has served a request that it rejected, and
//     until it serves one itself (rejection.go).
//
// # Where to start reading
//
// [Transport.RoundTrip] and roundtrip.go have the loop over attempts. The loop calls the
// directory (directory.go) to enter, to record each outcome, and to leave. A method whose
// name ends in Locked needs the directory's lock. So does every method of an account, a
// scope, a bucket or a request's state, unless it says otherwise.
package httpsched
