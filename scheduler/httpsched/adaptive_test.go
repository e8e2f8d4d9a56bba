package httpsched_test

import (
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// slowSite is a base transport whose workers take 50 ms to send a response's headers.
type slowSite struct {
	workers, connections chan struct{}
	status               int
	bodyTime             time.Duration
}

func (s *slowSite) RoundTrip(req *http.Request) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(req.Context())
	trace.GetConn(req.Host)
	s.connections <- struct{}{}
	trace.WroteRequest(httptrace.WroteRequestInfo{})
	s.workers <- struct{}{}
	time.Sleep(50 * time.Millisecond)
	<-s.workers
	<-s.connections
	return &http.Response{StatusCode: s.status, Header: http.Header{}, Body: io.NopCloser(s)}, nil
}

// Read is that of an empty body which takes its time.
func (s *slowSite) Read([]byte) (int, error) {
	time.Sleep(s.bodyTime)
	return 0, io.EOF
}

func TestAdaptiveGatePerKey(t *testing.T) {
	for name, c := range map[string]struct {
		workers, connections, status int
		bodyTime                     time.Duration
		least, most                  int64
	}{
		"the knee":                      {16, 1000, http.StatusOK, 0, 17, 24},
		"bodies that take no worker":    {16, 1000, http.StatusOK, 150 * time.Millisecond, 64, 80},
		"errors":                        {1000, 1000, http.StatusInternalServerError, 0, 1, 8},
		"missing pages are no failures": {16, 1000, http.StatusNotFound, 0, 17, 24},
		"few connections":               {1000, 4, http.StatusOK, 0, 4, 16},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gate := policy.NewAdaptiveGate(500)
				site := &slowSite{make(chan struct{}, c.workers), make(chan struct{}, c.connections), c.status, c.bodyTime}
				client := httpsched.NewClient(httpsched.WithBase(site), httpsched.WithAttempts(1),
					httpsched.WithPolicyPerKey(func(string) (policy.Policy, error) { return gate, nil }))
				var group sync.WaitGroup
				var size int64
				for i := range 2000 {
					group.Go(func() {
						resp, err := client.Get("http://site.test/")
						if !assert.NoError(t, err) {
							return
						}
						if i == 1200 {
							size = gate.State().Usage[0].Capacity
						}
						_, _ = io.Copy(io.Discard, resp.Body)
						_ = resp.Body.Close()
					})
					time.Sleep(time.Microsecond) // so that the requests queue in order
				}
				group.Wait()
				assert.GreaterOrEqual(t, size, c.least)
				assert.LessOrEqual(t, size, c.most)
			})
		})
	}
}
