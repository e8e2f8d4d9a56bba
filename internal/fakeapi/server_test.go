package fakeapi_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/fakeapi"
)

func TestEachModelRefillsWhenItsOriginalDoes(t *testing.T) {
	refills := map[string]time.Duration{
		"httprate":  2200*time.Millisecond + time.Microsecond,
		"throttled": 400 * time.Millisecond, "nginx": 400 * time.Millisecond, "openai": 400 * time.Millisecond,
	}
	for _, model := range append([]fakeapi.Model{fakeapi.GitHub, fakeapi.Discord, fakeapi.OpenAI, fakeapi.Flask}, fakeapi.Middleware...) {
		t.Run(model.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := model.Start(fakeapi.Config{Limit: 5, Window: 2 * time.Second})
				get := func() bool {
					resp, err := server.RoundTrip(httptest.NewRequest(http.MethodGet, "/channels/1", nil))
					require.NoError(t, err)
					require.NoError(t, resp.Body.Close())
					return resp.StatusCode == http.StatusOK
				}
				for range 5 {
					require.True(t, get())
				}
				refill, gradual := refills[model.Name]
				if !gradual {
					refill = 2 * time.Second
				}
				time.Sleep(refill - time.Millisecond)
				require.False(t, get())
				time.Sleep(time.Millisecond)
				require.True(t, get())
				require.Equal(t, [2]int{6, 1}, [2]int{server.Accepted(), server.Refused()})
			})
		})
	}
}
