package metrics

import (
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/scheduler/statuspage"
)

const (
	// maxQuotas is how many quotas of one endpoint have labels of their own. One that has not been seen
	// for forgetAfter gives up its labels. So however fast keys come and go, an endpoint adds at most
	// that many new sets of labels in that time.
	maxQuotas   = 100
	forgetAfter = time.Hour

	// other stands for the labels of the quotas beyond those.
	other = "_other"
)

// quotaID is the labels of a quota.
type quotaID struct{ endpoint, where, name, kind, unit string }

// labelBudget bounds the labels of quotas. A status lists only the busiest keys, but those can be
// different at every scrape, and Prometheus keeps each series that it has seen.
type labelBudget struct {
	mu       sync.Mutex
	lastSeen map[quotaID]time.Time
}

// assign gives labels to the quotas that have counts. Of those that get the same labels, it keeps the
// one with the least left.
func (b *labelBudget) assign(quotas []statuspage.Quota, now time.Time) map[quotaID]statuspage.Quota {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lastSeen == nil {
		b.lastSeen = map[quotaID]time.Time{}
	}
	maps.DeleteFunc(b.lastSeen, func(_ quotaID, seen time.Time) bool { return now.Sub(seen) > forgetAfter })
	inUse := map[string]int{} // by endpoint
	for id := range b.lastSeen {
		inUse[id.endpoint]++
	}

	assigned := map[quotaID]statuspage.Quota{}
	for _, q := range quotas {
		if q.Left == nil && q.Size == nil {
			continue
		}
		id := idOf(&q)
		switch _, known := b.lastSeen[id]; {
		case known:
			b.lastSeen[id] = now
		case inUse[id.endpoint] < maxQuotas:
			b.lastSeen[id] = now
			inUse[id.endpoint]++
		default:
			id = quotaID{id.endpoint, other, other, id.kind, other}
		}
		kept, taken := assigned[id]
		if !taken || leftOf(&q) < leftOf(&kept) {
			assigned[id] = q
		}
	}
	return assigned
}

// idOf leaves the endpoint's name out of where, since that has a label of its own.
func idOf(q *statuspage.Quota) quotaID {
	where := strings.TrimPrefix(q.Where, q.Endpoint+" › ")
	if q.Where == q.Endpoint {
		where = ""
	}
	return quotaID{q.Endpoint, where, q.Name, q.Kind, q.Unit}
}

func leftOf(q *statuspage.Quota) int64 {
	if q.Left == nil {
		return math.MaxInt64
	}
	return *q.Left
}
