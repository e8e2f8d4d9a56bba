package httpsched_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/scheduler/httpsched"
)

// A credential that is suspended, or lacks a model, spends no quota and so always has the most to spare.
func TestCredentialWhoseRequestsAllFailGetsFew(t *testing.T) {
	for _, status := range []int{403, 404, 500} {
		for _, interval := range []time.Duration{0, 5 * time.Second} {
			bubble(t, fmt.Sprint(status, " every ", interval), func(t *testing.T) {
				r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
					time.Sleep(50 * time.Millisecond)
					if req.Header.Get("Authorization") == "broken" {
						return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody}, nil
					}
					return plenty(), nil
				}), httpsched.WithCredentials(api, "Authorization", "broken", "east", "west"))
				failed := 0
				for range 300 {
					if r.status(api) != http.StatusOK {
						failed++
					}
					time.Sleep(interval)
				}
				assert.Less(t, failed, 60, "round robin would fail 100")
			})
		}
	}
}
