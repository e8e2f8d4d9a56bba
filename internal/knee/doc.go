// Package knee finds how many jobs a server can take at once before they only queue.
//
// A server with 32 workers answers 8 or 32 jobs at once in the same time, and 64 in twice that time.
// The bend at 32 is the knee. Below it throughput is lost, and above it only latency grows.
//
// # Words
//
//   - The size is how many jobs may run at once. The load is how many do.
//   - A round is a run of jobs that end at one size. Its latency is the mean of those that succeed,
//     raised in proportion to any loss.
//   - The base is the latency with no queue.
//   - A probe is a round at half the load, which drains the queue and so measures the base. If latency
//     falls by nearly as much as the load, the queue may not have drained, and the probe halves again.
//   - A ramp is a run of doublings.
//   - The background is the share of jobs that fail at any load, such as a crawler's dead links. Errors
//     and timeouts are both failures.
//   - A round's loss is how far its successes fall short of those expected. If 80% of jobs usually
//     succeed and 60% did, the loss is 25%.
//   - A retreat halves the size because of a loss.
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
// Failures are judged against the background, as latency is against the base. Ramps and probes
// measure it. A small loss makes a round look slower, however soon the failures came, since a success
// then takes more tries. A large one brings a retreat, and the next round shows the cause:
//
//   - If the share of failures has fallen, it was the load. For a while the size stays below the one that failed.
//   - If it has not, it is the new background, and a ramp leads back up.
//   - If nearly all jobs still fail, there is nothing to compare, and the retreats go on down to 1.
//
// Jobs do not end in the order in which they start. Where timeouts take far longer than successes,
// the slots fill with jobs that will time out, and those then end in a wave. So a loss must be more
// than a wave explains, and a precise round lasts long enough to meet one.
//
// # Other clients
//
// A queue that other clients keep full cannot be drained, so it counts towards the base. The
// learner then keeps a share, and adds about 30% to the latency that its probe saw. Several learners
// at one server therefore keep a longer queue between them than one would.
//
// round.go and tally.go have the statistics. learner.go has the decisions, but for those that end a
// probe, which are in probe.go, and those about failures, which are in failures.go.
package knee
