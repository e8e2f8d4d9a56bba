//nolint:bodyclose // these responses are made up
package httpsched_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// echoKey answers with the request's X-Key, or redirects to its parameter "to".
var echoKey = baseFunc(func(req *http.Request) (*http.Response, error) {
	if to := req.URL.Query().Get("to"); to != "" {
		return reply(302, "", "Location", to), nil
	}
	return reply(200, req.Header.Get("X-Key")), nil
})

func (r *rig) body(url string, header ...string) string {
	_, body, err := call(r.Client, newRequest(r.t.Context(), http.MethodGet, url, nil, header...))
	require.NoError(r.t, err)
	return body
}

func TestCredentialGoesOnlyToItsHost(t *testing.T) {
	never := []string{
		"https://other.test", "https://sub.api.test", "https://api.test.other.test", "https://xapi.test", "https://test",
		"https://api.test:444", "http://api.test:443", "https://api.test:80", "https://api.test@other.test", "https://apİ.test",
		"https://api.test/?to=https://other.test", "https://api.test/?to=https://sub.api.test", "https://api.test/?to=http://api.test",
		"https://api.test/?to=http://other.test/?to=http://api.test",
	}
	secure := []string{"https://api.test", "https://API.test.:443/x", "https://api.test/?to=/moved"}
	for _, c := range []struct {
		hosts, with, without []string
	}{
		{[]string{"api.test", " API.Test. ", "api.test/v1"}, append(secure, "http://api.test", "http://api.test/?to=https://api.test"), never},
		{[]string{"https://api.test", "HTTPS://api.test:443/v1/", "api.test:443"}, secure, append(never, "http://api.test")},
		{[]string{"http://api.test", "api.test:80", "HTTP://api.test:80/"}, []string{"http://api.test", "http://api.test:80"}, append(secure, "http://api.test:443")},
		{[]string{"api.test:8080", "http://api.test:8080/"}, []string{"http://api.test:8080", "https://api.test.:8080"}, append(never, secure...)},
		{[]string{"[::1]:8080"}, []string{"http://[::1]:8080"}, []string{"http://[::1]", "http://[::2]:8080"}},
	} {
		for _, host := range c.hosts {
			bubble(t, host, func(t *testing.T) {
				r := newRig(t, echoKey, httpsched.WithCredentials(host, "X-Key", "secret"))
				for _, url := range c.with {
					assert.Equal(t, "secret", r.body(url), url)
				}
				for _, url := range c.without {
					assert.Empty(t, r.body(url), url)
				}
			})
		}
	}
}

func TestCredentialsForTwoPortsStayApart(t *testing.T) {
	for _, hosts := range [][2]string{{"api.test:80", "api.test:443"}, {"http://api.test", "https://api.test"}, {"api.test:80", "api.test"}} {
		plain, secure := httpsched.WithCredentials(hosts[0], "X-Key", "plain"), httpsched.WithCredentials(hosts[1], "X-Key", "secure")
		for _, opts := range [][]httpsched.Option{{plain, secure}, {secure, plain}} {
			bubble(t, fmt.Sprint(hosts), func(t *testing.T) {
				r := newRig(t, echoKey, opts...)
				for range 2 {
					assert.Equal(t, "plain", r.body("http://api.test"))
					assert.Equal(t, "secure", r.body("https://api.test"))
				}
			})
		}
	}
}

func TestCredentialsAsPeopleGiveThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, echoKey,
			httpsched.WithCredentials("api.test", " x-key: ", "\uFEFFa\r\n", "", " b ", "a", "Bearer ", "\n"),
			httpsched.WithCredentials("other.test", "X-Key", "z"),
			httpsched.WithCredentials("https://API.test", "X-KEY", "b", "c"),
		)
		var keys []string
		for range 6 {
			keys = append(keys, r.body(api, "X-Key", "placeholder"))
		}
		assert.Equal(t, []string{"a", "b", "c", "a", "b", "c"}, keys)
		assert.Equal(t, "z", r.body("https://other.test"))
		assert.Empty(t, r.body("http://api.test"), "one of the options asked for HTTPS")
		assert.Equal(t, "own", r.body("https://third.test", "X-Key", "own"))
	})
}

func TestBadCredentialsPanicWithoutRepeatingThem(t *testing.T) {
	for _, c := range []struct {
		host, header string
		values       []string
		want         string
	}{
		{"", "X-Key", []string{"secret"}, "host must be"},
		{"*.api.test", "X-Key", []string{"secret"}, "host must be"},
		{"Bearer secret", "X-Key", []string{"api.test"}, "host must be"},
		{"https://me:secret@api.test", "X-Key", []string{"secret"}, "host must be"},
		{"ftp://api.test", "X-Key", []string{"secret"}, "host must be"},
		{"api.test", "Authorization: Bearer secret", []string{"secret"}, "header must be"},
		{"api.test", "", []string{"secret"}, "header must be"},
		{"api.test", "X-Key", nil, "no credential"},
		{"api.test", "X-Key", []string{" ", "Bearer "}, "no credential"},
		{"api.test", "X-Key", []string{"a", "secret\nsecret"}, "value 2 has a line break"},
		{"api.test", "X-Other", []string{"secret"}, "two different headers"},
	} {
		func() {
			defer func() {
				message := fmt.Sprint(recover())
				assert.Contains(t, message, c.want)
				assert.NotContains(t, message, "secret")
			}()
			httpsched.NewTransport(httpsched.WithCredentials("api.test", "X-Key", "a"), httpsched.WithCredentials(c.host, c.header, c.values...))
		}()
	}
}

func TestCredentialLeaksNowhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&seen, &slog.HandlerOptions{Level: slog.LevelDebug}))
		s := scheduler.New(scheduler.WithLogger(logger))
		var inspected []http.Header
		transport := httpsched.NewTransport(
			httpsched.WithScheduler(s),
			httpsched.WithCredentials("api.test", "Authorization", "Bearer secret-1", "Bearer secret-2"),
			httpsched.WithInspector(func(resp *http.Response, _ *quota.Report) { inspected = append(inspected, resp.Request.Header) }),
			httpsched.WithBase(baseFunc(func(req *http.Request) (*http.Response, error) {
				assert.NotContains(t, req.Header, "authorization")
				if req.Method == http.MethodPost {
					return nil, fmt.Errorf("sending %v: %w", req.Header, io.ErrUnexpectedEOF)
				}
				resp := plenty()
				if req.Header.Get("Authorization") == "Bearer secret-1" {
					resp = reply(429, "", "Retry-After", "60")
				}
				resp.Request = req
				return resp, nil
			})),
		)

		req := newRequest(t.Context(), http.MethodGet, api, nil)
		req.Header["authorization"] = []string{"placeholder"}
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, http.Header{"authorization": {"placeholder"}}, req.Header)

		_, err = transport.RoundTrip(newRequest(t.Context(), http.MethodPost, api+"/post", nil))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		stats, _ := json.Marshal(s.Stats())
		require.NoError(t, s.Shutdown(t.Context()))
		synctest.Wait()
		require.NoError(t, s.Save(&seen))
		fmt.Fprintf(&seen, "%s %v %v %v %v %+v %#v", stats, err, errors.Unwrap(err), resp.Request, inspected, transport, transport)
		assert.Contains(t, seen.String(), "api.test #")
		assert.NotContains(t, seen.String(), "secret")
	})
}

// discreetError leaves its cause out of its text.
type discreetError struct{ cause error }

func (e discreetError) Error() string { return "failed" }
func (e discreetError) Unwrap() error { return e.cause }

func TestCredentialIsInNoCauseOfAnError(t *testing.T) {
	timeout := &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}
	leaky := &url.Error{Op: "Post", URL: "https://proxy.test/?key=secret", Err: timeout}
	for name, baseErr := range map[string]error{"plain": leaky, "hidden": discreetError{leaky}, "joined": errors.Join(io.EOF, leaky)} {
		bubble(t, name, func(t *testing.T) {
			transport := httpsched.NewTransport(httpsched.WithCredentials("api.test", "Authorization", "Bearer secret"),
				httpsched.WithBase(baseFunc(func(*http.Request) (*http.Response, error) { return nil, baseErr })))
			_, err := transport.RoundTrip(newRequest(t.Context(), http.MethodPost, api, nil))
			assert.NotContains(t, fmt.Sprintf("%v %#v", err, err), "secret")
			assert.NotErrorAs(t, err, new(*url.Error))
			assert.NotErrorAs(t, err, new(discreetError))
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.ErrorIs(t, err, leaky)
			assert.True(t, os.IsTimeout(err))

			netErr, ok := errors.AsType[net.Error](err)
			require.True(t, ok)
			assert.NotContains(t, netErr.Error(), "secret")
			harmless, _ := errors.AsType[*net.OpError](err)
			assert.Same(t, timeout, harmless)
		})
	}
	bubble(t, "and the transport still knows that the request never left", func(t *testing.T) {
		dialErr := &net.OpError{Op: "dial", Err: errors.New("no route for secret")}
		r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) { return nil, dialErr }),
			httpsched.WithCredentials("api.test", "X-Key", "secret"))
		_, _, err := call(r.Client, newRequest(t.Context(), http.MethodPost, api+"/orders", nil))
		assert.NotContains(t, err.Error(), "secret")
		assert.Greater(t, len(r.sent("/orders")), 1)
	})
}
