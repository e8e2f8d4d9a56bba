package statuspage_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/scheduler/statuspage"
)

const phoneWidth, desktopWidth = 360, 1000

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	console []string // every message, including uncaught errors and breaches of the security policy
}

// newBrowser skips the test if Chromium is not installed, unless SLUICE_REQUIRE_CHROMIUM is 1.
func newBrowser(t *testing.T) *browser {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("SLUICE_REQUIRE_CHROMIUM") != "1" {
		t.Skip("chromium is not installed")
	}
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program),
		chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-gpu", true),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := &browser{t: t, ctx: ctx}
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			b.mu.Lock()
			b.console = append(b.console, message.Text)
			b.mu.Unlock()
		}
	}()
	return b
}

func (b *browser) messages() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.console)
}

func (b *browser) open(url string) {
	require.NoError(b.t, chromedp.Do(b.ctx, chromedp.Navigate(url)))
}

// display sets the window's width, and its colour scheme to "light" or "dark".
func (b *browser) display(width int64, scheme string) {
	require.NoError(b.t, chromedp.Do(b.ctx, chromedp.EmulateViewport(width, 600)))
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	require.NoError(b.t, err)
}

// eval returns the value of a JavaScript expression, as text.
func (b *browser) eval(expression string) string {
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err)
	return value
}

func (b *browser) text() string { return b.eval("document.body.innerText") }

func (b *browser) awaitText(text string) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Poll[bool](fmt.Sprintf("document.body.innerText.includes(%q)", text),
		chromedp.WithPollingMutation(), chromedp.WithPollingTimeout(time.Minute)))
	require.NoError(b.t, err, "the page never showed %q:\n%s", text, b.text())
}

func serveOnLoopback(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func TestThePageUpdatesWhereverItIsMounted(t *testing.T) {
	b := newBrowser(t)
	s := newScheduler(t)
	h := statuspage.Handler(s)
	mux := http.NewServeMux()
	mux.Handle("/exact", h)
	mux.Handle("/a/tree/", h)
	mux.Handle("/stripped/", http.StripPrefix("/stripped/", h))
	mux.HandleFunc("/guarded", func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "abc", r.URL.Query().Get("token"))
		h.ServeHTTP(w, r)
	})
	mux.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the page asked for %s", r.URL) })
	base := serveOnLoopback(t, mux)

	b.open(base + "/exact")
	assert.Contains(t, b.text(), "No job has been submitted yet")
	for i, path := range []string{"/exact", "/a/tree", "/stripped/#top", "/guarded?token=abc"} {
		b.open(base + path)
		name := fmt.Sprint("endpoint-", i)
		submit(s.Endpoint(name, windows("2/h")), 3)
		b.awaitText("Waiting for the limit of 2/h at " + name)
	}
	assert.Contains(t, b.text(), "0 left")
	assert.Regexp(t, `The queue should end in about (59m|1h)`, b.text())
	assert.Empty(t, b.messages())
}

func TestThePageSaysWhenItHasLostContact(t *testing.T) {
	b := newBrowser(t)
	h := statuspage.Handler(newScheduler(t))
	var down atomic.Bool
	b.open(serveOnLoopback(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		h.ServeHTTP(w, r)
	})))
	b.awaitText("Live")
	down.Store(true)
	b.awaitText("Lost contact")
	down.Store(false)
	b.awaitText("Live")
}

func TestKeysAreTextAndNothingOverflows(t *testing.T) {
	b := newBrowser(t)
	s := newScheduler(t)
	markup := []string{`<img src=x onerror="window.ran=1">`, `</script><script>window.ran=1</script>`, `<!--<script>`, "/*status*/"}
	users := keysOf(s.Endpoint(strings.Repeat("W", 500)), "user", "1/h")
	for _, key := range append(markup, strings.Repeat("W", 100_000), "\u202eevil\x00", "Bearer hunter2") {
		submit(users.For(key), 2)
	}
	b.open(serveOnLoopback(t, statuspage.Handler(s)))
	submit(users.For("<b>late</b>"), 1)
	b.awaitText("<b>late</b>")

	for _, key := range append(markup, `\u202eevil\x00`) {
		assert.Contains(t, b.text(), key)
	}
	assert.NotContains(t, b.eval("document.documentElement.outerHTML"), "hunter2")
	assert.Equal(t, "undefined", b.eval("window.ran"))
	assert.Equal(t, "0", b.eval(`document.querySelectorAll("main img, main script, main b").length`))

	backgrounds := map[string]bool{}
	for _, width := range []int64{phoneWidth, desktopWidth} {
		for _, scheme := range []string{"light", "dark"} {
			b.display(width, scheme)
			const overflowing = `[...document.querySelectorAll("html, .card")].filter((e) => e.scrollWidth > e.clientWidth).length`
			assert.Equal(t, "0", b.eval(overflowing), "at %d px", width)
			backgrounds[b.eval("getComputedStyle(document.body).backgroundColor")] = true
		}
	}
	assert.Len(t, backgrounds, 2)
	assert.Empty(t, b.messages())
}
