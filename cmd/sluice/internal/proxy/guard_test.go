package proxy

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheGuard(t *testing.T) {
	for request, want := range map[string]string{
		"GET / HTTP/1.1\r\nHost: localhost:8080":                                  "",
		"GET / HTTP/1.1\r\nHost: LOCALHOST.":                                      "",
		"GET / HTTP/1.1\r\nHost: [::1]:8080":                                      "",
		"GET / HTTP/1.1\r\nHost: Sluice.Internal:80":                              "",
		"GET / HTTP/1.1\r\nHost: localhost:8080\r\nOrigin: http://localhost:8080": "",
		"GET / HTTP/1.1\r\nHost: localhost\r\nSec-Fetch-Mode: cors":               "", // Node's fetch
		"GET / HTTP/1.1\r\nHost: localhost\r\nSec-Fetch-Site: none":               "",

		"GET / HTTP/1.1\r\nHost: other.test":                "unknown-host",
		"GET / HTTP/1.1\r\nHost: api.test":                  "unknown-host",
		"GET / HTTP/1.1\r\nHost: localhost.other.test":      "unknown-host",
		"GET / HTTP/1.1\r\nHost: 192.0.2.1":                 "unknown-host",
		"GET /_sluice/ HTTP/1.1\r\nHost: other.test":        "unknown-host",
		"GET /_sluice/metrics HTTP/1.1\r\nHost: other.test": "unknown-host",
		"GET / HTTP/1.0": "unknown-host",

		"GET / HTTP/1.1\r\nHost: localhost\r\nSec-Fetch-Site: cross-site":         "cross-origin",
		"GET / HTTP/1.1\r\nHost: localhost\r\nSec-Fetch-Site: same-site":          "cross-origin",
		"GET / HTTP/1.1\r\nHost: localhost:8080\r\nOrigin: http://localhost:3000": "cross-origin",
		"POST / HTTP/1.1\r\nHost: localhost\r\nOrigin: null":                      "cross-origin",
		"OPTIONS / HTTP/1.1\r\nHost: localhost\r\nOrigin: https://other.test":     "cross-origin",

		"GET http://localhost:81/ HTTP/1.1\r\nHost: localhost": "bad-request",
		"CONNECT localhost:81 HTTP/1.1\r\nHost: localhost":     "bad-request",
		"GET /../admin HTTP/1.1\r\nHost: localhost":            "bad-request",
		"GET /a/%2e%2E%2fadmin HTTP/1.1\r\nHost: localhost":    "bad-request",
		"GET /%252e%252e/admin HTTP/1.1\r\nHost: localhost":    "bad-request",
		"GET /%252e%252e/a%25 HTTP/1.1\r\nHost: localhost":     "bad-request",
		"GET /..;/admin HTTP/1.1\r\nHost: localhost":           "bad-request",
		"GET /..%5cadmin HTTP/1.1\r\nHost: localhost":          "bad-request",
		"TRACE / HTTP/1.1\r\nHost: localhost":                  "bad-method",
		"trace / HTTP/1.1\r\nHost: localhost":                  "bad-method",
	} {
		withProxy(t, "hosts: sluice.internal\n"+oneUpstream, nil, func(t *testing.T, r *rig) {
			got := r.readReply(r.connect(request + "\r\n\r\n"))
			require.NoError(t, got.err, request)
			assert.Equal(t, want, got.own(), request)
			assert.Equal(t, want == "", len(r.seen()) == 1, request)
		})
	}
}

func TestAnUpstreamsPageCannotUseTheProxysOrigin(t *testing.T) {
	withProxy(t, oneUpstream, nil, func(t *testing.T, r *rig) {
		assert.Equal(t, "sandbox", r.get("/", "Sec-Fetch-Site", "none").header.Get("Content-Security-Policy"))
	})
}

func TestTheToken(t *testing.T) {
	withProxy(t, "listen: 0.0.0.0:8080\ntoken: hunter2\n"+oneUpstream, nil, func(t *testing.T, r *rig) {
		for _, header := range [][]string{nil, {"Sluice-Token", "hunter"}, {"Authorization", "Bearer hunter22"}, {"Authorization", "Basic !"}} {
			for _, path := range []string{"/", "/_sluice/", "/_sluice/metrics"} {
				assert.Equal(t, http.StatusUnauthorized, r.get(path, header...).status)
			}
		}
		assert.Equal(t, http.StatusOK, r.get("/_sluice/health", "Host", "192.0.2.1:8080").status)
		assert.Equal(t, "unknown-host", r.get("/", "Sluice-Token", "hunter2", "Host", "other.test").own())
		assert.Empty(t, r.seen())

		for _, header := range [][]string{
			{"Sluice-Token", "hunter2"},
			{"Authorization", "bearer  hunter2"},
			{"Authorization", "token hunter2", "X-Api-Key", "hunter2"},
			{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:hunter2"))},
		} {
			assert.Equal(t, http.StatusOK, r.get("/_sluice/metrics", header...).status)
			assert.Equal(t, http.StatusOK, r.get("/", header...).status)
		}
		for _, a := range r.seen() {
			assert.Equal(t, http.Header{"User-Agent": {"Go-http-client/1.1"}}, a.Header, "the token is not passed on")
		}

		r.get("/", "Sluice-Token", "hunter2", "Authorization", "Bearer theirs")
		assert.Equal(t, "Bearer theirs", r.seen()[4].Header.Get("Authorization"))

		assert.Equal(t, http.StatusOK, r.get("/", "Ocp-Apim-Subscription-Key", "hunter2").status, "its name suggests a credential")
		assert.Empty(t, r.seen()[5].Header.Get("Ocp-Apim-Subscription-Key"))
		assert.Equal(t, "no-token", r.get("/", "X-Note", "hunter2").own())
	})
}

func TestSlowClients(t *testing.T) {
	const post = "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 200000\r\n"
	// trickle sends a part of a body at each interval, until that fails.
	trickle := func(r *rig, conn io.Writer, size int, interval time.Duration) {
		r.calls.Go(func() {
			var err error
			for sent := 0; sent < 200_000 && err == nil; sent += size {
				time.Sleep(interval)
				_, err = io.WriteString(conn, strings.Repeat("x", size))
			}
		})
	}

	t.Run("headers", func(t *testing.T) {
		withProxy(t, oneUpstream, nil, func(t *testing.T, r *rig) {
			_, err := io.ReadAll(r.connect("GET / HTTP/1.1\r\nHost: localhost\r\n"))
			require.NoError(t, err)
			assert.Equal(t, headerTimeout, r.now())
		})
	})
	for name, file := range map[string]string{"a buffered body": oneUpstream, "a streamed body": "max_body: 1kB\n" + oneUpstream} {
		t.Run(name, func(t *testing.T) {
			withProxy(t, file, nil, func(t *testing.T, r *rig) {
				conn := r.connect(post + "\r\n")
				trickle(r, conn, 1, 7*time.Second)
				got := r.readReply(conn)
				assert.Equal(t, "slow-client", got.own())
				assert.Equal(t, time.Minute, got.at)
			})
		})
		t.Run(name+" that keeps coming", func(t *testing.T) {
			withProxy(t, file, nil, func(t *testing.T, r *rig) {
				conn := r.connect(post + "\r\n")
				trickle(r, conn, 10_000, 10*time.Second)
				assert.Equal(t, http.StatusOK, r.readReply(conn).status)
			})
		})
	}
	t.Run("a body that was turned away", func(t *testing.T) {
		withProxy(t, oneUpstream, nil, func(t *testing.T, r *rig) {
			_, err := io.ReadAll(r.connect(post + "Origin: null\r\n\r\n"))
			require.NoError(t, err)
			assert.LessOrEqual(t, r.now(), time.Minute)
		})
	})
	t.Run("a response", func(t *testing.T) {
		upstream := func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush()
			time.Sleep(time.Second)
			_, _ = w.Write(make([]byte, 1<<20))
		}
		withProxy(t, oneUpstream+"    parallel: 1\n", upstream, func(t *testing.T, r *rig) {
			_, err := r.connect("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").Read(make([]byte, 1000)) // only the headers
			require.NoError(t, err)
			got := r.get("/")
			assert.Len(t, got.body, 1<<20)
			assert.Equal(t, time.Minute+2*time.Second, got.at, "its slot comes free")
		})
	})
}
