// Package redispolicy shares a policy between processes, through Redis or Valkey.
//
// An API's limit applies to the API key, however many processes use it. [Share] makes one policy
// hold across every process that gives the same name:
//
//	limit, err := redispolicy.Share(client, "github", policy.NewWindows(quota.Limit{Count: 5000, Per: time.Hour}))
//
// The result goes wherever a policy does. Jobs stay in their own process, and only
// the accounting is shared. Standalone servers, Sentinel and Cluster all work.
//
// Before a process exits, it should call its scheduler's Wait or Shutdown, or its
// Limiter's Flush. While the server cannot be reached, jobs wait, and the policy's State
// gives the cause. [WithFailFast] and [WithLocalShare] are the alternatives.
//
// The rest of this overview is for people who change the package.
//
// # Members, counters and calls
//
// The fleet is all the processes that share a name, and each of them is a member. The server is
// Redis, and the API is the service whose limit the fleet keeps. The server has one key for each
// name. In that key there is a counter for each limit: a window, a bucket, a gate's slots, or a
// Tracker's credit in one unit.
//
// A member changes the key only by a call, which is one run of a Lua script, and it makes one call
// at a time. A call first reports what the member's jobs have spent since its previous call. It
// may then ask for room for more jobs. What the script returns is a reply; an answer is always the
// API's. The script keeps key time, which is the time since the key was made.
//
// # Starting a job
//
// Jobs are admitted under a lock, so admitting one cannot wait for the network. The member
// therefore fetches room first, and admits jobs from that:
//
//	member                                      server
//	------                                      ------
//	A job is checked, and there is no grant.
//	The verdict is Pending, so the job waits.
//	                 -- call: I want 3 jobs -->
//	                                            There is room. Hold 3 for the member.
//	                 <-- reply: 3 granted -----
//	Two jobs start, with no further call.
//	                 -- call: spent 2, keep 0 ->
//	                                            Count 2 as spent, and end the hold.
//
// A grant is room in every counter for a few jobs. The member may use it for only a short time,
// and then returns the rest. A hold is the server's record of all that a member has been granted
// or has in flight. (A request is in flight until it has surely reached the API.) A hold counts
// against the limit in full, and none of it comes back with time. If the member does not replace
// its hold with a report before the hold expires, the server counts all of it as spent. So a
// member that is slow or dead can waste room, but cannot make the fleet exceed a limit.
//
// # Refunds
//
// A job may settle at less than it was charged. If no call has reported the job yet, the member
// just reports less. Otherwise it sends a refund, which states when the spend was counted, since
// the server must not give back what has already come back with time. Where that time is in doubt,
// the refund errs on the small side.
//
// # Waiting for a turn
//
// If there is no room, the reply is a refusal, which says how long the job must wait. A member
// whose job stays to wait takes a ticket, which is its place on the key's waitlist. Nobody is
// granted room that a ticket ahead of it needs. The member sleeps until its turn is due. If the
// turn comes sooner, say because another member frees a slot, the script publishes a notification
// and the member calls early.
//
// A wait is certain if nothing that other members do can shorten it. It is not certain while they
// have jobs running, since those may give something back. Only a certain wait fails a job early.
//
// # Failures
//
// A lease is how long the server remembers a ticket, a gate's slots or a member's limits. Each
// call renews them, so only a member that is dead or cut off loses them.
//
// Calls are numbered. A call that gets no reply may have run, so the member repeats it under the
// same number, and the script acts only on the first to arrive. A report is therefore sealed when
// its call is first made: whatever jobs do after that waits for the next number. The time from a
// failed call to the next reply is an outage.
//
// A key has an ID, which changes when the key is made afresh or is found to have missed writes.
// Each call carries the ID and the counts from the member's latest reply. If the ID is no longer
// the key's, the script restores those counts. It also starts a quiet period, in which it grants
// nothing, so that the other members can restore theirs.
//
// # Trackers
//
// A Tracker has no fixed limit to share. Its counters hold credit: the amount that the API's
// answers prove to be left. Members spend credit as they do any other room. Once it is gone, only
// another request can show that the quota has refilled. Such a request is a probe, and the fleet
// sends one at a time. To time probes as a single client would, members write their requests and
// answers to the key's journal, and each of them replays the whole journal.
//
// # Where things are
//
//	share.go               the API
//	spec.go, configure.go  the counters that a policy needs, and following a Set
//	member.go, rule.go     a member, and the rules through which jobs meet it
//	trade.go               passing a member on to the policy that a rebuilt key gets
//	counter.go, receipt.go what jobs have spent and the server has yet to hear of
//	grant.go               asking for a grant, and using it
//	refusal.go             remembering a refusal
//	waitlist.go            taking, keeping and giving up a ticket
//	schedule.go, flush.go  when to call
//	call.go, args.go       making a call, and what it says
//	reply.go               applying its reply
//	wire.go                the format of both
//	client.go              what the members of one Redis client share: pipeline.go and subscriber.go
//	outage.go              what happens while calls fail, with localshare.go
//	tracker.go             a shared Tracker: credit.go, and journal.go with entry.go
//	script/                the server's side; start with main.lua
package redispolicy
