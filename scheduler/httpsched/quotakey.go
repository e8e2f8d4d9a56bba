package httpsched

import (
	"net/http"

	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

// QuotaKey returns the key at which a request is charged under [WithLimits], in the transport's set of keys "host".
// It is the host and a hash of the credential, such as "api.example.com #1f2e3d4c5b6a7988", and is the same in
// every process. It takes no account of [WithCredentials] or [ContextWithTarget].
func (t *Transport) QuotaKey(req *http.Request) string {
	host := hostOf(req.URL)
	r := requestState{
		noVendorRules: t.noVendorRules,
		summary:       vendors.Request{Method: methodOf(req), Host: host, Path: req.URL.Path},
		hashes:        scopeHashesOf(t.directory.hasher, req, host),
	}
	t.directory.mu.Lock()
	t.directory.planLocked(&r)
	t.directory.mu.Unlock()

	who := t.requesterOf(req, host)
	if r.plan.Kind != nil {
		who.partition = r.plan.Kind.Partition
	}
	return who.label()
}
