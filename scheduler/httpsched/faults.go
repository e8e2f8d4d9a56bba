package httpsched

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// credentialFaults tells the user which of a pool's credentials are out of service. It is a rule that holds nothing, and
// has that as its Fault in statistics.
//
// It has an endpoint of its own, because statistics would lose it in a credential's account: a key that gets no requests
// is dropped, and is the first to be left out of the busiest ten.
type credentialFaults struct {
	text atomic.Value // a string. The scheduler reads it without the directory's lock
}

// newCredentialFaults makes the rule, and attaches it below a pool's endpoint.
func newCredentialFaults(pool *scheduler.Endpoint) *credentialFaults {
	f := new(credentialFaults)
	pool.Endpoint("credentials", policy.New(f, policy.Traits{Name: "credentials"}))
	return f
}

func (f *credentialFaults) updateLocked(credentials []*credential) {
	var faults []string
	for _, c := range credentials {
		switch c.availability {
		case inService:
		case setAside:
			faults = append(faults, fmt.Sprintf("%s is set aside after a %d", c.name(), c.rejectedStatus))
		case onTrial:
			faults = append(faults, fmt.Sprintf("%s is on trial after a %d", c.name(), c.rejectedStatus))
		}
	}
	f.text.Store(strings.Join(faults, "; "))
}

// String returns the faults, or "" if there are none.
func (f *credentialFaults) String() string {
	text, _ := f.text.Load().(string)
	return text
}

// addTo adds any faults to the error of a request that could not start in time, since they may be why.
func (f *credentialFaults) addTo(timeout error) error {
	text := f.String()
	if text == "" {
		return timeout
	}
	return timeoutError{fmt.Errorf("%w; %s", timeout, text)}
}

func (f *credentialFaults) State(quota.Instant) quota.State { return quota.State{Fault: f.String()} }

func (*credentialFaults) Check(quota.Instant, *quota.Claim) quota.Verdict       { return quota.Verdict{} }
func (*credentialFaults) Take(quota.Instant, *quota.Claim)                      {}
func (*credentialFaults) Update(quota.Instant, *quota.Claim, *quota.Event) bool { return false }
