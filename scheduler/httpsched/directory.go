package httpsched

import (
	"fmt"
	"iter"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sluice/sluice/scheduler"
)

// remembered is how many entries each of a transport's tables keeps.
const remembered = 8192

// directory knows which requests draw on which quota, and queues each in the bucket of
// its own. The quotas themselves are in the scheduler, so forgetting an entry costs at
// most a probe.
type directory struct {
	tree    *tree
	ceiling time.Duration

	// mu guards everything that can be reached from here. The scheduler is called with
	// it held, and never calls back. It builds a bucket then, but no account, since a request
	// is moved only within the account where it already is.
	mu       sync.Mutex
	serial   uint64
	hosts    *simplelru.LRU[string, *host]
	accounts *simplelru.LRU[identity, *account]
	scopes   *simplelru.LRU[scopeKey, *scope]     // to be found again once they are not busy
	buckets  *simplelru.LRU[bucketKey, []*bucket] // those with counts
}

type scopeKey struct {
	parent *scope
	hash   uint64
}

func newDirectory(c *config) *directory {
	return &directory{
		tree: newTree(c), ceiling: c.maxWait,
		hosts:    newTable[string, *host](),
		accounts: newTable[identity, *account](),
		scopes:   newTable[scopeKey, *scope](),
		buckets:  newTable[bucketKey, []*bucket](),
	}
}

func newTable[K comparable, V any]() *simplelru.LRU[K, V] {
	table, _ := simplelru.NewLRU[K, V](remembered, nil) // it fails only for a size of 0
	return table
}

// enter finds a request its place. to is nil unless the context named a target.
func (d *directory) enter(v *visit, req *http.Request, c caller, to scheduler.Target) {
	s, id := shapeOf(req), c.identity(digest)
	v.began, v.resource = time.Now(), s.resource
	_, v.hasDeadline = req.Context().Deadline()

	d.mu.Lock()
	defer d.mu.Unlock()
	a := d.accountLocked(id, c)
	d.serial++
	a.concurrent = a.concurrent || len(a.all.busy) > 0
	v.account = a
	v.group = d.childLocked(&a.all, s.group)
	v.route = d.childLocked(v.group, s.route)
	v.url = d.childLocked(v.route, s.url)
	v.answerTakes = v.route.latency.usualMost()
	v.own = scope{parent: v.url, hash: d.serial, visit: v}

	v.steered = to != nil
	if !v.steered {
		d.probeLocked(a, v.route, v.began)
		to = d.tree.target(v.address())
	}
	v.movable = scheduler.NewMovable(to)
	v.url.adopt(&v.own)
	if b := v.own.home(); !v.steered && v.began.Before(b.closedUntil) {
		v.movable.Cancel(b.closedWith)
	}
}

// leave ends a visit, and puts away the scopes that have no other.
func (d *directory) leave(v *visit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s := &v.own; s.parent != nil && len(s.busy) == 0; s = s.parent {
		delete(s.parent.busy, s.hash)
		plainURL := s == v.url && s.bucket == nil && s.trouble.count == 0 // there are too many to keep
		if plainURL {
			d.scopes.Remove(scopeKey{s.parent, s.hash})
		} else if s != &v.own {
			d.scopes.Add(scopeKey{s.parent, s.hash}, s)
		}
	}
}

// childLocked finds or makes the scope within parent, and marks it busy.
func (d *directory) childLocked(parent *scope, hash uint64) *scope {
	if child := parent.busy[hash]; child != nil {
		return child
	}
	key := scopeKey{parent, hash}
	child, known := d.scopes.Get(key)
	if !known {
		child = &scope{parent: parent, hash: hash}
	}
	parent.adopt(child)
	return child
}

func (d *directory) accountLocked(id identity, c caller) *account {
	if a, known := d.accounts.Get(id); known {
		return a
	}
	id.name = strings.Clone(id.name) // or it would keep the whole URL alive
	h, known := d.hosts.Get(id.name)
	if !known {
		h = new(host)
		d.hosts.Add(id.name, h)
	}
	a := &account{host: h, label: strings.Clone(c.label())}
	a.all.bucket = &bucket{key: "default"}
	d.accounts.Add(id, a)
	return a
}

// newBucketLocked returns a bucket that the server has not named. Its key cannot clash with a
// name, which is quoted, nor take on what was saved for another route by an earlier process.
func (d *directory) newBucketLocked() *bucket {
	d.serial++
	return &bucket{key: fmt.Sprintf("unnamed %08x", uint32(extend(d.serial, "")))}
}

// assignLocked gives a scope a bucket, or with nil that of its parent, and moves its requests.
func (d *directory) assignLocked(s *scope, b *bucket) {
	from := s.home()
	s.bucket, s.apart = b, false
	if s.home() != from {
		d.moveLocked(s.followers())
	}
}

// moveLocked takes requests to where they now belong.
func (d *directory) moveLocked(visits iter.Seq[*visit]) {
	moves := map[address][]*scheduler.Movable{}
	for v := range visits {
		if !v.steered {
			to := v.address()
			moves[to] = append(moves[to], v.movable)
		}
	}
	for to, movables := range moves {
		scheduler.Move(d.tree.target(to), movables...)
	}
}
