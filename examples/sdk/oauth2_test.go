package sdk_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/sluice/sluice/scheduler/httpsched"
)

// rotating serves an API whose every token is withdrawn when the next is issued.
// Tokens last for less than oauth2's margin, so it fetches one for each request.
func rotating(t *testing.T, api http.HandlerFunc) (url string, source oauth2.TokenSource, issued *atomic.Int32) {
	issued = new(atomic.Int32)
	url = serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			fmt.Fprintf(w, `{"access_token": "t%d", "token_type": "bearer", "expires_in": 1}`, issued.Add(1))
		case r.Header.Get("Authorization") != fmt.Sprint("Bearer t", issued.Load()):
			w.WriteHeader(http.StatusUnauthorized)
		default:
			api(w, r)
		}
	})
	config := clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: url + "/token"}
	return url, config.TokenSource(t.Context()), issued
}

func TestOAuth2InsideKeepsOneQuotaAcrossTokens(t *testing.T) {
	t.Parallel()
	core := &window{limit: 2, length: 3 * time.Hour}
	url, source, issued := rotating(t, gitHub(core, nil))
	client := newGitHub(t, url, github.WithDisableRateLimitCheck(),
		github.WithHTTPClient(httpsched.NewClient(httpsched.WithBase(&oauth2.Transport{Source: source}))))

	for range core.limit {
		_, _, err := client.Repositories.Get(t.Context(), "owner", "repo")
		require.NoError(t, err)
	}
	_, _, err := client.Repositories.Get(t.Context(), "owner", "repo")
	require.ErrorContains(t, err, "until")
	assert.EqualValues(t, core.limit, issued.Load())
	assert.Zero(t, core.refused.Load())
}

// refuseFirst refuses one request, and calls then before it answers.
func refuseFirst(wait string, then func()) http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			then()
			w.Header().Set("Retry-After", wait)
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
}

func TestTokenThatExpiresInTheQueueIsRenewedOnlyInside(t *testing.T) {
	t.Parallel()
	for inside, want := range map[bool]int{true: http.StatusOK, false: http.StatusUnauthorized} {
		var expire atomic.Pointer[atomic.Int32]
		url, source, issued := rotating(t, refuseFirst("0.01", func() { expire.Load().Add(1) }))
		expire.Store(issued)

		client := &http.Client{Transport: &oauth2.Transport{Source: source, Base: httpsched.NewTransport()}}
		if inside {
			client = httpsched.NewClient(httpsched.WithBase(&oauth2.Transport{Source: source}))
		}
		resp, err := client.Get(url)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, want, resp.StatusCode)
	}
}

// oneAccount says that every credential draws on the same quota.
var oneAccount = httpsched.WithKey(func(req *http.Request) httpsched.Key { return httpsched.Key{Name: req.URL.Host} })

func TestOAuth2OutsideKeepsAPauseUnderOneKey(t *testing.T) {
	t.Parallel()
	url, source, issued := rotating(t, refuseFirst("10000", func() {}))
	client := &http.Client{Transport: &oauth2.Transport{Source: source, Base: httpsched.NewTransport(oneAccount)}}
	for range 3 {
		_, err := client.Get(url) //nolint:bodyclose // there is no response
		require.ErrorContains(t, err, "until")
	}
	assert.EqualValues(t, 3, issued.Load())
}
