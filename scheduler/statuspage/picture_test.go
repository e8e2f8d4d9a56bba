package statuspage_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
	"github.com/sluice/sluice/scheduler/statuspage"
)

var (
	picture = flag.String("picture", "", "the file to which TestABusyPage writes the manual's picture")
	gallery = flag.String("gallery", "", "the directory to which it writes a picture for each width and colour scheme")
)

// runBusily gives s five minutes of an application's work.
func runBusily(t *testing.T, s *scheduler.Scheduler) {
	shop := newClient(s.Endpoint("shop"), countingServer(150, time.Minute, true),
		httpsched.WithCredentials("api.shop.test", "Authorization", "Bearer one", "Bearer two"))
	geo := newClient(s.Endpoint("maps"), countingServer(60, 30*time.Second, false))
	llm := s.Endpoint("llm", policy.InUnit("tokens", windows("90000/min")), policy.NewGate(8, 0))
	tenants := llm.PerKey("tenant", func(string) (policy.Policy, error) { return nil, nil })
	complete := func(ctx context.Context) (int, error) {
		select {
		case <-time.After(3 * time.Second):
		case <-ctx.Done():
		}
		return 0, nil
	}

	random := rand.New(rand.NewPCG(1, 2))
	for second := range 314 {
		send(t, shop, random.IntN(7), "GET https://api.shop.test/orders", "")
		if second > 90 {
			send(t, geo, random.IntN(7), "GET https://geo.maps.test/lookup", "")
		}
		tenant := []string{"acme", "acme", "globex"}[random.IntN(3)]
		scheduler.Submit(t.Context(), tenants.For(tenant), complete, scheduler.CostIn("tokens", 1000+random.Int64N(500)))
		time.Sleep(time.Second)
	}
	synctest.Wait()
}

// The work runs on virtual time, and the browser is then shown the responses of its last moment.
func TestABusyPage(t *testing.T) {
	b := newBrowser(t)
	responses := map[string]*httptest.ResponseRecorder{}
	var quotas []statuspage.Quota
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		runBusily(t, s)
		quotas = statuspage.Read(s).Quotas
		for _, target := range []string{"/", "/?format=json"} {
			responses[target] = get(statuspage.Handler(s), target)
		}
	})
	b.open(serveOnLoopback(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		recorded := responses[r.RequestURI]
		maps.Copy(w.Header(), recorded.Header())
		_, _ = w.Write(recorded.Body.Bytes())
	})))

	text := b.text()
	for _, want := range []string{"90000 tokens/min", "reported by the server", "tenant acme", "geo.maps.test", "learned from refusals"} {
		assert.Contains(t, text, want)
	}
	assert.NotRegexp(t, `undefined|NaN|bucket|tracker|unanswered|http/`, text)
	// The learner probes at random times, so the pace's period differs a little from run to run.
	i := slices.IndexFunc(quotas, func(q statuspage.Quota) bool { return q.Kind == "pace" })
	require.NotEqual(t, -1, i, "a pace has been learned")
	assert.Contains(t, text, fmt.Sprintf("about 60 in %.0fs", math.Round(quotas[i].WindowSeconds)))
	assert.Regexp(t, `^1,\d{3} started, \d+ refused$`, b.eval(`document.getElementById("chart").ariaLabel`))
	const drawn = `[...document.querySelectorAll("#chart .%s")].filter((bar) => bar.offsetHeight > 0).length`
	assert.Equal(t, "60", b.eval(fmt.Sprintf(drawn, "started")))
	assert.NotEqual(t, "0", b.eval(fmt.Sprintf(drawn, "refused")))
	assert.Empty(t, b.messages())

	if *picture != "" {
		b.savePicture(*picture, desktopWidth, "light")
	}
	if *gallery != "" {
		for _, width := range []int64{phoneWidth, desktopWidth} {
			for _, scheme := range []string{"light", "dark"} {
				b.savePicture(filepath.Join(*gallery, fmt.Sprintf("%s-%d.png", scheme, width)), width, scheme)
			}
		}
	}
}

func (b *browser) savePicture(file string, width int64, scheme string) {
	const lossless = 100 // which makes it a PNG
	b.display(width, scheme)
	png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(lossless))
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(file, png, 0o644))
}
