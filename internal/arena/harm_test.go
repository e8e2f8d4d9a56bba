package arena

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPlainClientDoesNoHarm(t *testing.T) {
	report := Harm(t, Plain, slices.Concat(Troubles, MoreTroubles), 0, 1)
	assert.Equal(t, 18, report.Worlds)
	assert.Zero(t, report.Harmed, report)
}

func TestEachHarmIsFlagged(t *testing.T) {
	for harm, misbehave := range map[string]func(http.RoundTripper, *http.Request) (*http.Response, error){
		"served fewer": func(http.RoundTripper, *http.Request) (*http.Response, error) {
			return nil, errors.New("dropped")
		},
		"delayed bystanders": func(base http.RoundTripper, request *http.Request) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			return base.RoundTrip(request)
		},
		"sent more": func(base http.RoundTripper, request *http.Request) (*http.Response, error) {
			call{path: request.URL.Path}.send(base)
			return base.RoundTrip(request)
		},
	} {
		client := func(base http.RoundTripper) http.RoundTripper {
			return transportFunc(func(request *http.Request) (*http.Response, error) { return misbehave(base, request) })
		}
		report := Harm(t, client, []Trouble{TroubleNamed("patient burst")}, 0, 1)
		require.Equal(t, 1, report.Harmed, harm)
		assert.Equal(t, []string{harm}, report.Troubles[0].Harmed[0].Harms())
	}
}

// givesUp fails every request once the server has failed one, or has said that none remain.
func givesUp(base http.RoundTripper) http.RoundTripper {
	var stopped atomic.Bool
	return transportFunc(func(request *http.Request) (*http.Response, error) {
		if stopped.Load() {
			return nil, errors.New("gave up")
		}
		response, err := base.RoundTrip(request)
		if err != nil || response.StatusCode != http.StatusOK || response.Header.Get(remainingHeader) == "0" {
			stopped.Store(true)
		}
		return response, err
	})
}

func TestTroublesHarmAClientThatGivesUp(t *testing.T) {
	faultless := []string{"cold burst", "healthy", "long polls", "patient burst"}
	for _, trouble := range Harm(t, givesUp, slices.Concat(Troubles, MoreTroubles), 0, 1).Troubles {
		harmed := len(trouble.Harmed) > 0
		assert.Equal(t, !slices.Contains(faultless, trouble.Name), harmed, trouble)
	}
}
