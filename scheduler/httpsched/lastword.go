package httpsched

import (
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

// lastWord carries a wait over a restart, if it was the last thing that the server said to an
// account. The wait may have paused only a bucket that was made for one URL or route, and a
// new process does not know those buckets. So it holds the whole account instead.
type lastWord struct {
	heard quota.Instant
	wait  time.Duration // 0 if the latest answer named none

	restored quota.Instant // the end of an earlier process's wait
}

func newLastWord() policy.Policy {
	return policy.New(&lastWord{restored: quota.Always}, policy.Traits{Name: "saved pause"})
}

func (w *lastWord) Check(now quota.Instant, _ *quota.Claim) quota.Verdict {
	if now < w.restored {
		return quota.Verdict{Answer: quota.NotBefore, At: w.restored}
	}
	return quota.Verdict{}
}

func (*lastWord) Take(quota.Instant, *quota.Claim) {}

func (w *lastWord) Update(now quota.Instant, _ *quota.Claim, e *quota.Event) bool {
	if e.Kind != quota.Observed {
		return false
	}
	w.heard, w.wait = now, 0
	if r := &e.Report; r.Throttled && !r.Isolated && r.Bucket == "" {
		w.wait = max(min(r.RetryAfter, e.Resume.Sub(now)), 0) // Resume keeps to the longest pause
	}
	return false
}

func (w *lastWord) left(now quota.Instant) time.Duration {
	return max(w.heard.Add(w.wait), w.restored, now).Sub(now)
}

func (w *lastWord) State(now quota.Instant) quota.State { return quota.State{Recovery: w.left(now)} }

// Save returns what is left of the wait, as an amount of milliseconds.
func (w *lastWord) Save(now quota.Instant) []quota.Spend {
	if w.left(now) == 0 {
		return nil
	}
	return []quota.Spend{{At: now, N: w.left(now).Milliseconds()}}
}

func (w *lastWord) Restore(_ quota.Instant, spends []quota.Spend) {
	for _, s := range spends {
		w.restored = max(w.restored, s.At.Add(time.Duration(s.N)*time.Millisecond))
	}
}
