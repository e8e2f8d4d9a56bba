package statuspage_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/statuspage"
)

func TestFormatsAndMethods(t *testing.T) {
	const page, data, text = "text/html; charset=utf-8", "application/json", "text/plain; charset=utf-8"
	h := statuspage.Handler(newScheduler(t))
	for _, c := range []struct {
		method, target, accept string
		code                   int
		contentType            string
	}{
		{"GET", "/", "", 200, page},
		{"GET", "/any/path", "*/*", 200, page},
		{"GET", "/", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", 200, page},
		{"GET", "/", "application/json;q=0", 200, page},
		{"GET", "/", "application/json", 200, data},
		{"GET", "/", "Application/JSON; charset=utf-8, text/plain, */*", 200, data},
		{"GET", "/", "text/html;q=0.5, application/json", 200, data},
		{"GET", "/?format=JSON", "text/html", 200, data},
		{"GET", "/?format=html", "application/json", 200, page},
		{"GET", "/?format=xml", "", 400, text},
		{"HEAD", "/", "", 200, page},
		{"POST", "/", "", 405, text},
	} {
		r := httptest.NewRequest(c.method, c.target, nil)
		r.Header.Set("Accept", c.accept)
		w := httptest.NewRecorder()
		h.ServeHTTP(w, r)
		assert.Equal(t, c.code, w.Code, c)
		assert.Equal(t, c.contentType, w.Header().Get("Content-Type"), c)
		assert.Equal(t, c.method == "HEAD", w.Body.Len() == 0, c)
		assert.Equal(t, "no-store", w.Header().Get("Cache-Control"), c)
		assert.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'", c)
	}
}

func TestTheJSONIsTheStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		const key = "</script><script>alert(1)</script>"
		submit(keysOf(s.Endpoint("api"), "user", "1/min").For(key), 2)
		submit(keysOf(s.Endpoint("feeds"), "url", "1/min").For("https://bob:hunter2@example.com/?t=swordfish"), 2)
		synctest.Wait()

		var status statuspage.Status
		require.NoError(t, json.Unmarshal(get(statuspage.Handler(s), "/?format=json").Body.Bytes(), &status))
		assert.Equal(t, bars(statuspage.Read(s)), bars(status))
		assert.Contains(t, places(status.Parts), "api › user › "+key)
		assert.NotContains(t, get(statuspage.Handler(s), "/").Body.String(), key)
		assertHidden(t, s, "hunter2", "swordfish")
	})
}

func TestANilSchedulerPanicsAtOnce(t *testing.T) {
	assert.PanicsWithValue(t, "statuspage: Handler: the scheduler is nil", func() { statuspage.Handler(nil) })
}

func TestAHandlerLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	s := scheduler.New()
	assert.Equal(t, http.StatusOK, get(statuspage.Handler(s), "/").Code)
	gone := weak.Make(s)
	assert.Eventually(t, func() bool {
		runtime.GC()
		return gone.Value() == nil
	}, 10*time.Second, 10*time.Millisecond)
}
