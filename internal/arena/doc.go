// Package arena scores an HTTP client on random servers. Everything runs in memory, on
// the virtual time of [testing/synctest], so an hour of traffic takes milliseconds.
//
// The code under test is a [Client]: any function that wraps a transport. The arena
// knows nothing else about it, and sees only what its callers and the server would see.
//
// # Quota: how well does the client use a limit?
//
// A [World] is one server, the network that leads to it, and a batch of GETs several
// times larger than the server accepts at once. Its [Kind] says how the server limits,
// and its [Tells] how much the server says about that. A seed picks the rest.
//
//   - A window is the period of a rate limit: the minute in "100 per minute".
//   - A leg is the least time that a message spends on the network. Each takes one to
//     three legs, so the mean round trip is four.
//   - A worker is a caller that makes one request at a time until the batch is done.
//   - A refusal is an answer that the limit caused. A random server error is not one.
//   - A request is lost if its caller gets anything but a 200 in the end.
//   - The ideal time is what an all-knowing client needs for the requests that were not
//     lost: each arrives at the first moment that it can be accepted.
//   - The share is the ideal time over the time taken, in percent.
//
// Losing a request costs no share, so a share means little unless nothing was lost.
// [Quota] plays many worlds of [Algorithms], [MoreAlgorithms], [Conditions],
// [RouteQuotas] or [ConcurrencyCaps], and sums them up. [World.WithPool] spreads a world's
// quota over several credentials, and [Pools] plays many of those.
//
// # Harm: is the client ever worse than none?
//
// A [Trouble] is something that goes wrong although the callers as a whole are within
// their quota, such as an outage or a broken URL. [Harm] plays each world of [Troubles]
// or [MoreTroubles] twice: with the client, and with [Plain], which is the bare transport.
// A bystander is a call that the server has nothing against, such as one made well
// after an outage. The client does harm if it serves fewer calls, delays the bystanders
// or sends many more requests; [Comparison.Harms] gives the margins.
//
// # Replaying a world
//
// Reports name their worst worlds by kind and seed, which is enough to play one again:
//
//	world := arena.NewWorld(17, arena.KindNamed("rolling"), arena.RetryAfter, 1)
//	t.Log(world, world.Play(t, client))
//	t.Log(arena.TroubleNamed("outage").Compare(t, client, 104))
//
// A seed fixes the world, but not the order of goroutines that wake at the same instant,
// so scores vary slightly between runs. Seeds keep their meaning only while random
// numbers are drawn in the same order: add new draws after the existing ones.
//
// A client is made anew for each world, on virtual time. Its goroutines must end by
// themselves within 100 idle hours, and it must give up on every request eventually,
// since some have no deadline.
package arena
