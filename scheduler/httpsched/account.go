package httpsched

import (
	"slices"
	"time"
)

// host is what is known of a server, whatever the credential.
type host struct {
	served       bool       // it has given a good outcome
	failing      []*account // accounts that have had a setback since the last good outcome, up to longStreak
	retriesSpent float64    // how much of the retry budget is in use
	clock        serverClock
}

func (h *host) noteServed() {
	h.served = true
	h.failing = h.failing[:0]
	h.retriesSpent = max(h.retriesSpent-retriesPerGoodOutcome, 0)
}

func (h *host) noteSetback(a *account) {
	if len(h.failing) < longStreak && !slices.Contains(h.failing, a) {
		h.failing = append(h.failing, a)
	}
}

// spendRetry takes one retry from the budget, and reports whether there was one to take.
func (h *host) spendRetry() bool {
	if h.retriesSpent >= retryBudget {
		return false
	}
	h.retriesSpent++
	return true
}

// account is one credential at one host.
//
// A quota that a vendor's rules name, such as a model's, gets an account of its own, so that
// its setbacks are judged apart from those of the credential's other quotas. Such accounts have
// the same label, so in the scheduler each is just one more bucket of the credential.
type account struct {
	host  *host
	owner identity
	label string // its key in the scheduler
	all   scope  // all its requests; the bucket here is the best guess for a new route

	singleQuota bool // it stands for a vendor's quota, so all.bucket is right for every route
	unevenCosts bool // its buckets share a vendor's limit in which some requests cost more than others
	concurrent  bool // it has had several requests under way at once

	uncountedBucket *bucket // for routes that have no counts, where others have; made on demand
	probes          probes

	lastServedBucket *bucket   // where the latest good outcome was
	lastServedSent   time.Time // when the newest request that has been served was sent

	// A streak of refusals that ends in a good outcome shows that the account has a limit. While
	// that is remembered, a refusal is more readily blamed on the limit than on its request.
	limitKnownUntil time.Time // zero if it has never shown one
	longestStreak   time.Duration

	lastRecovery recovery

	// strayRefusals counts the refusals that named a wait, and then proved to concern no other
	// request. It returns to zero when such a refusal proves to concern a whole bucket.
	strayRefusals int
	strayEvidence strayEvidence

	shared *sharedAccount  // nil outside a fleet
	pool   *credentialPool // nil unless its credential is a pool's
}

// hasKnownLimit reports whether the account has lately shown a limit.
func (a *account) hasKnownLimit(now time.Time) bool { return now.Before(a.limitKnownUntil) }

// waitsHoldBucket reports whether a named wait is taken to be for the whole bucket at once,
// without first quarantining the URL that drew it.
func (a *account) waitsHoldBucket(now time.Time) bool {
	return a.hasKnownLimit(now) && a.strayRefusals == 0
}

// noteLimit records that a limit has caused refusals, which went on for lasted.
func (a *account) noteLimit(now time.Time, lasted time.Duration) {
	// A streak lasts about one window of the limit. A client may reach its limit only now and
	// then, so the limit is remembered for many windows.
	const rememberedStreaks = 10

	a.longestStreak = max(a.longestStreak, lasted)
	a.limitKnownUntil = now.Add(max(rememberedStreaks*a.longestStreak, giveUpAfter))
}

// renewLimit renews the memory of a limit, if the account has ever shown one. A client that
// keeps within a limit may go unrefused for so long that the memory runs out.
func (a *account) renewLimit(now time.Time) {
	if !a.limitKnownUntil.IsZero() {
		a.noteLimit(now, 0)
	}
}

// noteRecovery learns from a request that has been served at last. own is its streak until then.
// If it was refused again and again, then the request was sound and a limit refused it. Its
// bucket may not know that, since isolated refusals are left out of a bucket's streak.
func (a *account) noteRecovery(now time.Time, own *streak) {
	// Refusals that name a wait are weighed by limitEvidence instead.
	if own.count <= 1 || !own.refused || own.namedWait() || !own.mayBeLimit {
		return
	}
	a.lastRecovery = recovery{received: now, setbacks: own.count}
	if own.count >= longStreak {
		a.noteLimit(now, 0)
	}
}
