package redispolicy

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

var (
	// ErrUnavailable means that the server cannot be reached, or refuses the
	// script. The error that wraps it also wraps the cause.
	ErrUnavailable = errors.New("the shared quota's server is unavailable")

	// ErrNotShareable means that [Share] was given a policy that it has no
	// arithmetic for, such as one made by [policy.New].
	ErrNotShareable = errors.New("the policy cannot be shared")
)

const (
	// defaultLease outlasts a short stall or failover, and is all that a dead member costs a gate.
	defaultLease = 10 * time.Second

	// minLease leaves time for a grant to arrive and be used within half a lease.
	minLease = 100 * time.Millisecond
)

// settings is what the options set.
type settings struct {
	lease       time.Duration
	failFast    bool
	localShares int64 // how many ways a local share divides the limits, or 0 for none
}

// Option changes how a policy is shared.
type Option func(*settings) error

// WithLease sets how long a member that has died keeps its gate slots and its place
// among those who wait. A live member renews them three times in each lease. The default
// is 10 seconds, and the least is 100 ms. Under a gate, no job starts unless a round trip
// to the server takes less than half a lease.
func WithLease(lease time.Duration) Option {
	return func(s *settings) error {
		s.lease = lease
		if lease < minLease {
			return fmt.Errorf("lease is %v: it must be at least %v", lease, minLease)
		}
		return nil
	}
}

// WithFailFast makes jobs fail with [ErrUnavailable] during an outage, instead of
// waiting for it to end.
func WithFailFast() Option {
	return func(s *settings) error {
		s.failFast = true
		return nil
	}
}

// WithLocalShare lets jobs run during an outage. Each process then keeps to every limit
// divided by members, which should be the most processes that the fleet has. What they
// spend is charged to the shared quota when the server returns.
func WithLocalShare(members int) Option {
	return func(s *settings) error {
		s.localShares = int64(members)
		if members <= 0 {
			return fmt.Errorf("local share's members is %d: it must be positive", members)
		}
		return nil
	}
}

// Shared is a [policy.Policy] whose quota is kept on a server. It needs no closing.
type Shared struct {
	chain
	sources []source
	rules   []*remoteRule // one for each source; their member changes if a key is rebuilt
	lock    *admit.Lock   // of the rules and their member

	// settingsMu is held from reading the sources' settings until they are applied, so that older
	// settings cannot overwrite newer ones. It is taken before lock.
	settingsMu sync.Mutex
}

// chain lets Shared embed a policy without exporting a field.
type chain = admit.Policy

// Share returns a policy that keeps p's limits across all the processes that give the
// same name to the same server. p is a Drip, Rate, Windows, Gate or Tracker, or an
// InUnit or Chain of those. name is any text, and appears in the key as it is.
//
// p supplies the settings, and a later Set on it applies at once. What the fleet
// has spent shows in [Shared.State], not in p's own.
//
// Share does no I/O, so it suits a PerKey builder. Call it once for each name.
func Share(client redis.UniversalClient, name string, p policy.Policy, opts ...Option) (*Shared, error) {
	s, err := share(client, name, p, opts)
	if err != nil {
		return nil, fmt.Errorf("redispolicy: %w", err)
	}
	return s, nil
}

func share(client redis.UniversalClient, name string, p policy.Policy, opts []Option) (*Shared, error) {
	_, ring := client.(*redis.Ring)
	switch {
	case isNil(client):
		return nil, errors.New("client is nil")
	case ring:
		return nil, errors.New("a Ring moves keys between shards, and so forgets counts: use a Client or a ClusterClient")
	case !reflect.ValueOf(client).Comparable(): // stateOf uses it as a map's key.
		return nil, fmt.Errorf("client is a %T, which cannot be compared: pass a pointer", client)
	case isNil(p):
		return nil, errors.New("policy is nil")
	}
	config := settings{lease: defaultLease}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(&config); err != nil {
			return nil, err
		}
	}
	if config.failFast && config.localShares > 0 {
		return nil, errors.New("WithFailFast and WithLocalShare exclude each other")
	}
	sources, err := sourcesOf(p)
	if err != nil {
		return nil, err
	}

	return newShared(newMember(stateOf(client), keyPrefix+name, config), sources), nil
}

func newShared(m *member, sources []source) *Shared {
	s := &Shared{sources: sources, lock: m.lock}
	for _, src := range sources {
		r := newRemoteRule(m, src)
		r.follower.Changed = func() { s.applySettings(r) }
		m.lock.Extend(&r.meter.Lock)
		s.rules = append(s.rules, r)
	}
	m.rules = s.rules
	s.chain = s.newChain()

	// Follow the sources before reading their settings, so that no Set is missed.
	s.settingsMu.Lock()
	defer s.settingsMu.Unlock()
	for i, src := range sources {
		src.meter.Lock.Lock()
		src.meter.Follow(&s.rules[i].follower)
		src.meter.Unlock()
	}
	m.configure(0, specsOf(sources))
	return s
}

// newChain returns the rules as a chain, each in its source's unit.
//
// A source only supplies settings, and jobs never meet it, unless it is a Tracker. A Tracker goes
// on learning from the API's answers in this process, so it stays in the chain. It comes before
// its remote rule because it may move the end of a pause, which that rule then reports.
func (s *Shared) newChain() admit.Policy {
	chain := new(admit.Group)
	for i, src := range s.sources {
		group := &admit.Group{Unit: src.unit}
		if src.meter.Kind.Tracks {
			group.Members = append(group.Members, src.meter)
		}
		group.Members = append(group.Members, s.rules[i].meter)
		chain.Members = append(chain.Members, group)
	}
	return chain
}

// isNil reports whether x is nil, or holds a nil pointer.
func isNil(x any) bool {
	v := reflect.ValueOf(x)
	nilPointer := v.Kind() == reflect.Pointer && v.IsNil()
	return x == nil || nilPointer
}

// State returns the fleet's use of each limit as of this process's latest round
// trip, and the fault if there is an outage. It does no I/O.
func (s *Shared) State() quota.State {
	s.lock.Lock()
	defer s.lock.UnlockOrCrash()
	state := quota.State{Policy: "shared"}
	for _, r := range s.rules {
		ofRule := r.State(s.lock.Now())
		state.Usage = append(state.Usage, ofRule.Usage...)
		state.Recovery = max(state.Recovery, ofRule.Recovery)
		state.Fault = ofRule.Fault
	}
	return state
}
