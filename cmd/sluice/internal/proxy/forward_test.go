package proxy

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRequestsPassAsTheyCame(t *testing.T) {
	const file = `
upstreams:
  plain: http://plain.test
  based:
    url: http://based.test:81/v1/?version=2
    headers: {Authorization: Bearer ours}
  nested: {url: "http://nested.test", path: /plain/nested/}
`
	upstream := func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		w.Header().Set(errorHeader, "forged")
		w.WriteHeader(http.StatusTeapot)
		_, _ = io.WriteString(w, "<html>")
	}
	withProxy(t, file, upstream, func(t *testing.T, r *rig) {
		for path, want := range map[string]string{
			"/plain":                         "plain.test/",
			"/plain/a%2Fb/c%20d?x=1;y=%zz&z": "plain.test/a%2Fb/c%20d?x=1;y=%zz&z",
			"/plain//other.test/a":           "plain.test//other.test/a",
			"/plain/@other.test/a...b":       "plain.test/@other.test/a...b",
			"/plain/nested/a":                "nested.test/a",
			"/plain/nestedx":                 "plain.test/nestedx",
			"/based":                         "based.test:81/v1?version=2",
			"/based/items/?page=3":           "based.test:81/v1/items/?version=2&page=3",
		} {
			got := r.post(path, "text", "Authorization", "Bearer theirs", "X-Custom", "kept")
			assert.Equal(t, http.StatusTeapot, got.status, path)
			assert.Equal(t, "<html>", got.body)
			assert.Empty(t, got.header.Get("Content-Type"))
			assert.Empty(t, got.own())

			seen := r.seen()
			last := seen[len(seen)-1]
			assert.Equal(t, want, last.Host+last.RequestURI)
			authorization := "Bearer theirs"
			if strings.HasPrefix(path, "/based") {
				authorization = "Bearer ours"
			}
			assert.Equal(t, http.Header{
				"Authorization": {authorization}, "X-Custom": {"kept"}, "Content-Length": {"4"}, "User-Agent": {"Go-http-client/1.1"},
			}, last.Header)
		}

		missing := r.get("/plainer")
		assert.Equal(t, "no-upstream", missing.own())
		assert.Contains(t, missing.body, "/based/, /plain/, /plain/nested/")
	})
}

func TestLinksLeadBackThroughTheProxy(t *testing.T) {
	upstream := func(w http.ResponseWriter, req *http.Request) {
		link := req.Header.Get("X-Link")
		w.Header().Set("Location", link)
		w.Header().Set("Link", "<"+link+`>; rel="next", <http://other.test/>; rel="help"`)
		w.WriteHeader(http.StatusFound)
	}
	withProxy(t, "upstreams:\n  api: http://api.test/v1\n", upstream, func(t *testing.T, r *rig) {
		cases := map[string]string{
			"http://API.test:80/v1/a%2Fb?page=2#top": "http://127.0.0.1:8080/api/a%2Fb?page=2#top",
			"//api.test/v1":                          "http://127.0.0.1:8080/api",
			"/v1/items":                              "/api/items",
			"items?page=2":                           "items?page=2",
			"/login":                                 "http://api.test/login",
			"http://api.test/v10":                    "http://api.test/v10",
			"https://api.test/v1/items":              "https://api.test/v1/items",
			"http://other.test/v1/items":             "http://other.test/v1/items",
		}
		for link, want := range cases {
			got := r.get("/api/items", "X-Link", link)
			assert.Equal(t, http.StatusFound, got.status)
			assert.Equal(t, want, got.header.Get("Location"))
			assert.Equal(t, "<"+want+`>; rel="next", <http://other.test/>; rel="help"`, got.header.Get("Link"))
		}
		assert.Len(t, r.seen(), len(cases), "no redirect is followed")
	})
}

func TestLinksDoNotShowTheQueryOfTheUpstreamsURL(t *testing.T) {
	upstream := func(w http.ResponseWriter, req *http.Request) {
		link := req.Header.Get("X-Link") + "?" + req.URL.Query().Encode() + "&page=2"
		w.Header().Set("Location", link)
		w.Header().Set("Content-Location", link)
		w.Header().Set("Operation-Location", link)
		w.Header().Set("Link", "<"+link+">")
	}
	withProxy(t, "upstreams:\n  api: http://api.test/v1?key=s3:cret\n", upstream, func(t *testing.T, r *rig) {
		for link, want := range map[string]string{
			"http://api.test/v1/items": "http://127.0.0.1:8080/api/items?key=colour&page=2",
			"/v1/items":                "/api/items?key=colour&page=2",
			"/login":                   "http://api.test/login?key=colour&page=2",
			"":                         "?key=colour&page=2",
		} {
			got := r.get("/api/items?key=colour", "X-Link", link)
			assert.Equal(t, want, got.header.Get("Location"))
			assert.Equal(t, want, got.header.Get("Content-Location"))
			assert.Equal(t, want, got.header.Get("Operation-Location"))
			assert.Equal(t, "<"+want+">", got.header.Get("Link"))
		}
	})
}

// chunked hides a body's length from the client.
func chunked(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }

func TestABodyIsSentAgainIfItFits(t *testing.T) {
	const most = 100_000
	for name, c := range map[string]struct {
		size     int
		chunked  bool
		attempts int
	}{
		"small":                {10, false, 2},
		"the most":             {most, false, 2},
		"one more":             {most + 1, false, 1},
		"empty, chunked":       {0, true, 2},
		"one chunk":            {chunkSize, false, 2},
		"one chunk, chunked":   {chunkSize, true, 2},
		"the most, chunked":    {most, true, 2},
		"far too big, chunked": {3 * most, true, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withProxy(t, "max_body: 100kB\n"+oneUpstream, refusing(1, "5"), func(t *testing.T, r *rig) {
				text := strings.Repeat("0123456789", c.size/10+1)[:c.size]
				body := io.Reader(strings.NewReader(text))
				if c.chunked {
					body = chunked(text)
				}
				got := r.do(request(t.Context(), http.MethodPost, "/", body))
				assert.Equal(t, map[int]int{1: http.StatusTooManyRequests, 2: http.StatusOK}[c.attempts], got.status)
				assert.Empty(t, got.own())
				require.Len(t, r.seen(), c.attempts)
				for _, a := range r.seen() {
					assert.True(t, a.body == text, "the body arrives whole")
				}
			})
		})
	}
}

func TestBodiesShareOneBudget(t *testing.T) {
	withProxy(t, "max_buffered: 250kB\n"+oneUpstream+"    limits: 1/min\n", nil, func(t *testing.T, r *rig) {
		r.get("/")
		text := strings.Repeat("0123456789", 10_000)
		var results []func() reply
		for range 5 {
			results = append(results, r.start(func() reply { return r.post("/", text) }))
		}
		assert.InDelta(t, 225_000, r.server.proxy.buffers.used.Load(), 25_000)
		for _, result := range results {
			assert.Equal(t, http.StatusOK, result().status)
		}
		for _, a := range r.seen()[1:] {
			assert.True(t, a.body == text, "a body that is streamed after minutes in the queue arrives whole")
		}
	})
}

func TestAPostThatMayHaveActedIsNotRepeated(t *testing.T) {
	withProxy(t, oneUpstream, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, func(t *testing.T, r *rig) {
		got := r.post("/hooks/hunter2?key=hunter2", "pay")
		assert.Equal(t, http.StatusBadGateway, got.status)
		assert.Equal(t, "no-response", got.own())
		assert.Len(t, r.seen(), 1)
		assert.Contains(t, r.logged(), "api: the upstream gave no response")
		assert.NotContains(t, r.logged()+got.body, "hunter2")
	})
}

func TestResponsesPassAsTheyCome(t *testing.T) {
	for name, header := range map[string][2]string{
		"events":       {"Content-Type", "text/event-stream"},
		"known length": {"Content-Length", "27"},
	} {
		t.Run(name, func(t *testing.T) {
			upstream := func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set(header[0], header[1])
				for range 3 {
					_, _ = io.WriteString(w, "data: hi\n")
					w.(http.Flusher).Flush()
					time.Sleep(time.Hour)
				}
			}
			withProxy(t, oneUpstream, upstream, func(t *testing.T, r *rig) {
				resp, err := r.client.Do(request(t.Context(), http.MethodPost, "/", strings.NewReader("{}")))
				require.NoError(t, err)
				defer resp.Body.Close()
				var hours []float64
				for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
					hours = append(hours, r.now().Hours())
				}
				assert.Equal(t, []float64{0, 1, 2}, hours)
				time.Sleep(time.Hour)
			})
		})
	}
}

// echoAfterUpgrade is an upstream that switches protocols, and then sends back what it gets.
func echoAfterUpgrade(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(conn, buffered.Reader)
}

const upgradeRequest = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

func TestAWebSocketWaitsItsTurnAndThenStaysOpen(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: 1/min\n    parallel: 1\n", echoAfterUpgrade, func(t *testing.T, r *rig) {
		for i := range 2 {
			conn := r.connect(upgradeRequest)
			got := r.readReply(conn)
			require.Equal(t, http.StatusSwitchingProtocols, got.status)
			assert.InDelta(t, i, got.at.Minutes(), 0.02)
			if i == 0 {
				continue
			}
			time.Sleep(3 * time.Hour)
			_, err := io.WriteString(conn, "ping\n")
			require.NoError(t, err)
			line, err := bufio.NewReader(conn).ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, "ping\n", line)
		}
	})
}

func TestAClientThatLeavesCostsNothing(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: 1/min\n", nil, func(t *testing.T, r *rig) {
		r.get("/first")
		ctx, leave := context.WithCancel(t.Context())
		r.start(func() reply { return r.do(request(ctx, http.MethodGet, "/gone", nil)) })
		r.start(func() reply { return r.do(request(ctx, http.MethodPost, "/gone", strings.NewReader("text"))) })
		r.start(func() reply { return r.do(request(ctx, http.MethodPost, "/gone", chunked("text"))) })
		stays := r.startGet("/stays")
		require.Equal(t, 4, r.server.proxy.scheduler().Stats().Queued)

		leave()
		synctest.Wait()
		assert.Equal(t, 1, r.server.proxy.scheduler().Stats().Queued)
		assert.Equal(t, http.StatusOK, stays().status)
		assert.InDeltaSlice(t, []float64{0, 60}, r.seconds(), 1)
		assert.Len(t, r.seen(), 2)
	})
}

func TestAPathKeepsItsEscapesBesideCharactersThatLackThem(t *testing.T) {
	withProxy(t, "upstreams:\n  api: http://api.test/v1\n", nil, func(t *testing.T, r *rig) {
		r.readReply(r.connect("GET /api/a%2Fb|{é} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
		require.Len(t, r.seen(), 1)
		assert.Equal(t, "/v1/a%2Fb%7C%7B%C3%A9%7D", r.seen()[0].RequestURI)
	})
}

func TestCookiesGoBackToTheirOwnUpstreamOnly(t *testing.T) {
	login := func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/v1/login" {
			w.Header().Add("Set-Cookie", "all=1; path=/; Domain=a.test; Secure; HttpOnly")
			w.Header().Add("Set-Cookie", "base=2; Path=/v1")
			w.Header().Add("Set-Cookie", "deep=3; Path=/v1/deep")
		}
		_, _ = io.WriteString(w, req.Header.Get("Cookie"))
	}
	withProxy(t, "upstreams:\n  a: http://a.test/v1\n  b: http://b.test\n", login, func(t *testing.T, r *rig) {
		r.client.Jar, _ = cookiejar.New(nil)
		assert.Equal(t, "all=1; Path=/a; HttpOnly", r.get("/a/login").header.Get("Set-Cookie"))
		assert.Equal(t, "all=1; base=2", r.get("/a/me").body)
		assert.Equal(t, "deep=3; all=1; base=2", r.get("/a/deep/x").body)
		assert.Empty(t, r.get("/b/me").body)
	})
}

func TestAnOutageIsLoggedOnceAtEachEnd(t *testing.T) {
	var attempts atomic.Int64
	flaky := func(http.ResponseWriter, *http.Request) {
		if attempts.Add(1) <= 2 {
			panic(http.ErrAbortHandler)
		}
	}
	withProxy(t, oneUpstream, flaky, func(t *testing.T, r *rig) {
		assert.Equal(t, http.StatusOK, r.get("/").status)
		assert.Equal(t, 1, strings.Count(r.logged(), "api.test gives no response: EOF"))
		assert.Equal(t, 1, strings.Count(r.logged(), "api.test responds again"))
	})
}
