package httpsched

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler/httpsched/internal/sharedmap"
)

// WithFleet shares quotas among all the transports, in any process, that give the same name to
// the same Redis or Valkey server. These members of the fleet spend each quota together, and a
// pause for one is a pause for all. They also tell each other which routes draw on which quota,
// so a process that has just started waits for a quota that another has spent.
//
// [WithLimits], [WithLimitsIn], [WithShare], [WithReserve] and the vendors' limits then hold for the fleet as a
// whole, so give every member the same options. Policies that you supply stay local, unless you
// wrap them in [redispolicy.Share].
//
// A process should call [Transport.Flush] before it exits.
//
// Redis sees credentials, hosts and URLs only through SHA-256, and every key expires.
//
// client and opts are as for [redispolicy.Share]. By default, requests wait while the server cannot
// be reached. name must not be empty.
func WithFleet(client redis.UniversalClient, name string, opts ...redispolicy.Option) Option {
	must(name != "", "WithFleet: name is empty")
	_, err := redispolicy.Share(client, name, policy.NewTracker(), opts...)
	must(err == nil, "WithFleet: %v", err)
	f := &fleet{client: client, name: name, opts: slices.Clone(opts)}
	return func(c *config) { c.fleet = f }
}

// fleet is the arguments of WithFleet. It is nil without that option.
type fleet struct {
	client redis.UniversalClient
	name   string
	opts   []redispolicy.Option
}

// share returns the fleet's policy for p, or p itself if there is no fleet. kind and parts are
// as for nameOf.
func (f *fleet) share(p policy.Policy, kind string, parts ...string) policy.Policy {
	if f == nil {
		return p
	}
	shared, err := redispolicy.Share(f.client, f.nameOf(kind, parts...), p, f.opts...)
	must(err == nil, "WithFleet: %v", err) // the option has checked the arguments, and p is built in
	return shared
}

// shareAccount returns the policy that holds an account's documented limits and its global pauses
// across the fleet. It need not be a Tracker, since counts go only to buckets.
func (f *fleet) shareAccount(label string, documented []quota.Limit) policy.Policy {
	if len(documented) == 0 {
		documented = []quota.Limit{quota.Unlimited} // the policy is still needed, for the pauses
	}
	return f.share(newWindows(documented), "account", label)
}

// mapKey returns the Redis key of one of the fleet's shared maps.
func (f *fleet) mapKey(kind string, parts ...string) string {
	return "sluice:v1:" + f.nameOf(kind, parts...)
}

// nameOf returns the name in Redis of something that the fleet shares. kind is a constant, such
// as "bucket", and parts say which one. Everything but kind is hashed, so a name has a fixed
// length, no secret, and no braces for a Redis Cluster to take as a hash tag. The parts are
// quoted so that ("ab", "c") differs from ("a", "bc").
func (f *fleet) nameOf(kind string, parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q", f.name, parts))
	return fmt.Sprintf("http:%016x:%s:%x", stableHash(f.name), kind, sum[:16])
}

// sharedDirectory is the part of a directory that only a fleet needs. The directory's lock guards it.
//
// Shared trackers are of use only if every member puts a request in the same bucket. So each
// member writes what its responses show into maps in Redis, and adopts what the others have
// written. The maps are only hints: losing an entry costs at most a few refusals.
type sharedDirectory struct {
	fleet      *fleet
	server     *sharedmap.Server
	buckets    *simplelru.LRU[sharedBucketKey, *bucket]
	vendorMaps *simplelru.LRU[uint64, *sharedmap.Map] // by the host's hash
}

// newSharedDirectory returns nil if there is no fleet.
func newSharedDirectory(f *fleet) *sharedDirectory {
	if f == nil {
		return nil
	}
	return &sharedDirectory{
		fleet:      f,
		server:     sharedmap.NewServer(f.client),
		buckets:    newCache[sharedBucketKey, *bucket](),
		vendorMaps: newCache[uint64, *sharedmap.Map](),
	}
}

// sharedAccount is the part of an account that only a fleet needs.
type sharedAccount struct {
	entries     *sharedmap.Map
	version     uint64          // of the entries, when they were last adopted
	quarantined map[*scope]bool // the scopes that are in quarantine on another member's word
	polling     bool            // a timer will read the entries again
}

// newAccount returns the shared part of an account. vendorQuota is as in accountKey.
func (s *sharedDirectory) newAccount(label, vendorQuota string) *sharedAccount {
	return &sharedAccount{
		entries:     s.server.Map(s.fleet.mapKey("routes", label, vendorQuota)),
		quarantined: map[*scope]bool{},
	}
}

// vendorMapOf returns the map of the vendors that the fleet has recognised at a request's host.
func (s *sharedDirectory) vendorMapOf(r *requestState) *sharedmap.Map {
	m, known := s.vendorMaps.Get(r.hashes.host)
	if !known {
		m = s.server.Map(s.fleet.mapKey("vendors", r.summary.Host))
		s.vendorMaps.Add(r.hashes.host, m)
	}
	return m
}
