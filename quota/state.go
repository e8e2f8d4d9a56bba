package quota

import "time"

// State is a snapshot of one policy.
type State struct {
	// Policy is the kind of policy, such as "rate", and Unit is what it meters.
	Policy string `json:"policy"`
	Unit   string `json:"unit,omitempty"`

	// Usage has an entry for each of the policy's limits.
	Usage []Usage `json:"usage,omitempty"`

	// Readings is what the server last said of each quota, and Consumed is the
	// latest cost that it reported. Only a tracking policy has them.
	Readings    []Reading `json:"readings,omitempty"`
	Consumed    int64     `json:"consumed,omitempty"`
	HasConsumed bool      `json:"-"`

	// Pace is the limit that a tracking policy has inferred from refusals, for a server that
	// gives no counts. It is a guess, and changes as more is learned. It is zero if there is none.
	Pace Usage `json:"pace,omitzero"`

	// Recovery is how long until the policy, left alone, is as good as new. An
	// idle key is kept for that long.
	Recovery time.Duration `json:"recovery_ns"`

	// Fault describes what keeps the policy from working, if anything does.
	Fault string `json:"fault,omitempty"`
}
