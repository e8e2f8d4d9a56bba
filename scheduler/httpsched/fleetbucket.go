package httpsched

import (
	"fmt"
	"regexp"
	"strings"
)

// This file gives each bucket an id that is the same for every member of a fleet. The id is also
// the bucket's key in the scheduler, unless this member knows the server's name for it. Members
// of other releases derive the same ids, so their form must not change.
//
//	default       an account's first bucket, which in a fleet never has counts
//	uncounted     the routes that have no counts, where others have
//	named H       one that the server or a vendor's rules name; H is the hash of that name
//	counts L      the first whose samples have the limitsHash L
//	counts L H    another with the same limits; H is the splitHash of its first route
//	scope H       one made to probe or quarantine a scope; H is the splitHash of that scope
const (
	defaultKey   = "default"
	uncountedKey = "uncounted"
	namedPrefix  = "named "
	countsPrefix = "counts "
	scopePrefix  = "scope "
)

// validBucketID matches those ids. It keeps any other text in Redis from becoming a key in the scheduler.
var validBucketID = regexp.MustCompile(`^(default|uncounted|(named|counts|scope)( [0-9a-f]{16}){1,2})$`)

// bucketID returns the id of the bucket that has a key. A quoted name is hashed, since it comes
// from outside and could hold a secret. Anything after its closing quote is a resource's hash,
// and is kept.
func bucketID(key string) string {
	end := strings.LastIndexByte(key, '"') + 1
	if end == 0 {
		return key
	}
	return fmt.Sprintf("%s%016x%s", namedPrefix, stableHash(key[:end]), key[end:])
}

// sharedBucketKey finds a bucket by its id.
type sharedBucketKey struct {
	account *account
	id      string
}

// bucketByIDLocked finds or makes the bucket of an account that has an id.
func (d *directory) bucketByIDLocked(a *account, id string) *bucket {
	b, known := d.shared.buckets.Get(sharedBucketKey{a, id})
	if !known {
		b = &bucket{key: id, named: strings.HasPrefix(id, namedPrefix)}
		d.shared.buckets.Add(sharedBucketKey{a, id}, b)
	}
	return b
}

// sharedNamedBucketLocked returns the bucket whose key is a quoted name. If that bucket was known
// only by its id, it now takes the key, so that statistics show the name.
func (d *directory) sharedNamedBucketLocked(a *account, key string) *bucket {
	b := d.bucketByIDLocked(a, bucketID(key))
	if b.key != key {
		b.key = key
		d.moveLocked(a.all.requests())
	}
	return b
}

// sharedCountedBucketLocked returns the bucket for a sample that matches no known bucket.
func (d *directory) sharedCountedBucketLocked(a *account, s *sample) *bucket {
	id := fmt.Sprintf("%s%016x", countsPrefix, s.limitsHash)
	if current := s.route.currentBucket(); current.sample == nil && strings.HasPrefix(current.key, id) {
		return current // another member chose it, and nothing speaks against that
	}
	if first := d.bucketByIDLocked(a, id); first.sample == nil {
		return first
	}
	return d.bucketByIDLocked(a, id+" "+splitHash(s.route))
}

// newBucketForLocked returns a new bucket for a scope that is to be probed or quarantined. A
// fleet shares it, unless the scope is a single request.
func (d *directory) newBucketForLocked(a *account, s *scope) *bucket {
	if d.shared == nil || s.request != nil {
		return newLocalBucket()
	}
	b := &bucket{key: scopePrefix + splitHash(s)}
	d.shared.buckets.Add(sharedBucketKey{a, b.key}, b)
	return b
}

// splitHash identifies a scope and the bucket that it leaves. The scope alone would not do: other
// routes may have followed it into its last bucket, and it must be able to leave them again.
func splitHash(s *scope) string {
	from := s.currentBucket()
	if s.probedFrom != nil {
		from = s.probedFrom
	}
	return fmt.Sprintf("%016x", stableHash(s.id()+" "+bucketID(from.key)))
}
