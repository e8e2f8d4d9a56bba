package httpsched_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// keyChecker is a base transport that checks where each request is being charged.
type keyChecker struct {
	t         *testing.T
	scheduler *scheduler.Scheduler
	transport *httpsched.Transport
}

func (c *keyChecker) RoundTrip(req *http.Request) (*http.Response, error) {
	key, found := c.scheduler.Stats().Find("http", "1", "host", c.transport.QuotaKey(req))
	assert.True(c.t, found && key.Running == 1, req.URL)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestQuotaKeyIsWhereARequestIsCharged(t *testing.T) {
	c := &keyChecker{t: t, scheduler: scheduler.New()}
	defer c.scheduler.Close()
	c.transport = httpsched.NewTransport(httpsched.WithScheduler(c.scheduler), httpsched.WithBase(c))
	for _, url := range []string{
		"https://API.example.com:443/a",
		"https://api.example.com/a?api_key=k",
		"https://discord.com/api/v10/webhooks/1/token",
	} {
		resp, err := c.transport.RoundTrip(httptest.NewRequest(http.MethodPost, url, nil))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
	}
}
