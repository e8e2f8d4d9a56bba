// Package knee finds how many jobs a server can take at once before they only queue.
//
// A server with 32 workers answers 8 or 32 jobs at once in the same time, and 64 in twice that time.
// The bend at 32 is the knee. Below it throughput is lost, and above it only latency grows.
//
// # Words
//
//   - The size is how many jobs may run at once. The load is how many do.
//   - A round is a run of jobs that end at one size. Its latency is their mean.
//   - The base is the latency with no queue.
//   - A probe is a round at half the load, which drains the queue and so measures the base. If latency
//     falls by nearly as much as the load, the queue may not have drained, and the probe halves again.
//   - A ramp is a run of doublings.
//
// # Method
//
// The size doubles until latency rises above the base. From then on each round shows where the knee
// is: at load × base / latency, by Little's law. The size is set 30% above that, so that the server
// always has work. If no queue shows even so, the size doubles again.
//
// The base is not taken on trust. A probe measures it when the doubling ends, when latency has
// moved far either way, and now and then in any case. A server that has become slower at any load
// is thus told from one that has lost workers: only the second speeds up in a probe.
//
//	size   8   16  32  64   32  16   42  42  ...  21      42
//	ms     50  50  50  100  50  50   66  66  ...  50      66
//	       ramp             probe    steady       probe
//
// # Noise
//
// A round lasts until its mean is precise, which takes more jobs where latency varies more. One
// latency counts as above another only if chance does not explain the difference. So latency that
// varies by nature, as an LLM's does, makes the learner slower and the size no smaller. The mean is
// used, and not the median or the least, because Little's law holds for it whatever the mix of routes.
//
// # Failures
//
// A failure makes a round look slower, however soon it came, since a success then takes more
// tries. Many failures stop growth. A retreat, which halves the size, follows many timeouts, a sudden
// rise in errors, or a round with no success. For a while the size then stays below the one
// that failed.
//
// # Other clients
//
// A queue that other clients keep full cannot be drained, so it counts towards the base. The
// learner then keeps a share, and adds about 30% to the latency that its probe saw. Several learners
// at one server therefore keep a longer queue between them than one would.
//
// round.go has the statistics, learner.go the decisions, and probe.go those that end a probe.
package knee
