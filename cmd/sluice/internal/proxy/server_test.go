package proxy

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
)

func TestAReloadKeepsWhatIsSpentAndWhatWaits(t *testing.T) {
	withProxy(t, "max_body: 10\n"+oneUpstream+"    limits: 2/min\n", nil, func(t *testing.T, r *rig) {
		var results []func() reply
		for _, body := range []string{"a", "b", "c", "d", "a body that is streamed"} {
			results = append(results, r.start(func() reply { return r.post("/", body) }))
		}
		time.Sleep(10 * time.Second)
		r.reload("max_body: 10\n" + oneUpstream + "    limits: 3/min\n    headers: {X-New: yes}\n")

		for _, result := range results {
			assert.Equal(t, http.StatusOK, result().status)
		}
		assert.InDeltaSlice(t, []float64{0, 0, 10, 60, 60}, r.seconds(), 1)
		var bodies []string
		for i, a := range r.seen() {
			bodies = append(bodies, a.body)
			assert.Equal(t, i >= 2, a.Header.Get("X-New") == "yes")
		}
		assert.ElementsMatch(t, []string{"a", "b", "c", "d", "a body that is streamed"}, bodies)
	})
}

func TestAReloadKeepsThePauseAndTheSlots(t *testing.T) {
	const change = "    headers: {X-New: yes}\n"
	withProxy(t, oneUpstream, refusing(1, "600"), func(t *testing.T, r *rig) {
		refused := r.start(func() reply { return r.post("/", "text") })
		r.reload(oneUpstream + change)
		assert.Equal(t, http.StatusOK, refused().status)
		assert.InDeltaSlice(t, []float64{0, 600}, r.seconds(), 2)
	})
	withProxy(t, oneUpstream+"    parallel: 1\n", taking(time.Minute), func(t *testing.T, r *rig) {
		first, second := r.startGet("/"), r.startGet("/")
		r.reload(oneUpstream + "    parallel: 1\n" + change)
		assert.Equal(t, http.StatusOK, first().status)
		assert.Equal(t, http.StatusOK, second().status)
		assert.Equal(t, []float64{0, 60}, r.seconds())
	})
}

func TestAReloadKeepsThePauseOfARefusalThatIsOnItsWay(t *testing.T) {
	refuse := refusing(1, "600")
	slowly := func(w http.ResponseWriter, req *http.Request) {
		time.Sleep(time.Second)
		refuse(w, req)
	}
	withProxy(t, oneUpstream, slowly, func(t *testing.T, r *rig) {
		refused := r.startGet("/a")
		r.reload(oneUpstream + "    headers: {X-New: yes}\n")
		assert.Zero(t, r.get("/_sluice/health").at, "the proxy's own pages do not wait for a reload")
		assert.Equal(t, http.StatusOK, r.get("/b").status)
		assert.Equal(t, http.StatusOK, refused().status)
		require.Len(t, r.seen(), 3)
		assert.GreaterOrEqual(t, r.seconds()[1], 601.0)
	})
}

func TestAReloadDoesNotRenewTheCeiling(t *testing.T) {
	const file = "max_wait: 30s\n" + oneUpstream + "    parallel: 1\n"
	withProxy(t, file, taking(time.Minute), func(t *testing.T, r *rig) {
		r.startGet("/")
		second := r.startGet("/")
		time.Sleep(20 * time.Second)
		r.reload(file + "    headers: {X-New: yes}\n")
		assert.Equal(t, "wait-too-long", second().own())
		assert.Equal(t, 30*time.Second, second().at)
		r.calls.Wait()
	})
}

func TestAReloadAddsAndRemovesUpstreams(t *testing.T) {
	const a, b = "  a: {url: 'http://a.test', limits: 1/min}\n", "  b: http://b.test\n"
	withProxy(t, "upstreams:\n"+a, nil, func(t *testing.T, r *rig) {
		r.get("/a")
		waiting := r.startGet("/a")
		before := r.server.proxy.scheduler()

		r.reload("tenants: {gold: 2}\nupstreams:\n" + a + b)
		assert.Same(t, before, r.server.proxy.scheduler(), "an upstream that has not changed keeps what it has learned")
		assert.Equal(t, http.StatusOK, r.get("/b").status)

		r.reload("upstreams:\n" + b)
		assert.Equal(t, "no-upstream", waiting().own())

		r.reload("upstreams:\n" + a + b)
		assert.InDelta(t, 60, r.get("/a").at.Seconds(), 1, "what it had spent still counts")
	})
}

func TestAMistakeLeavesTheOldConfiguration(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: 1/min\n", nil, func(t *testing.T, r *rig) {
		r.reload(oneUpstream + "    limit: 100/min\n")
		r.reload("listen: 127.0.0.1:8081\n" + oneUpstream)
		assert.Contains(t, r.logged(), "sluice.yaml: line 5: upstreams.api.limit: unknown key")
		assert.Contains(t, r.logged(), "listen: a change takes a restart")
		assert.Equal(t, 2, strings.Count(r.logged(), "the old configuration stays"))
		r.get("/")
		assert.InDelta(t, 60, r.get("/").at.Seconds(), 1)
	})
	withProxy(t, "listen: :8080\ntoken: hunter2\n"+oneUpstream, nil, func(t *testing.T, r *rig) {
		r.reload("listen: :8080\n" + oneUpstream)
		assert.Contains(t, r.logged(), "needs a token")
		assert.Equal(t, "no-token", r.get("/").own())
	})
}

func TestDrain(t *testing.T) {
	t.Run("it serves what it has", func(t *testing.T) {
		withProxy(t, oneUpstream+"    limits: 1/5s\n", taking(time.Second), func(t *testing.T, r *rig) {
			results := []func() reply{r.startGet("/"), r.startGet("/"), r.startGet("/")}
			r.stop()
			for _, result := range results {
				assert.Equal(t, http.StatusOK, result().status)
			}
			assert.Less(t, r.now(), 14*time.Second)
			assert.Error(t, r.get("/").err)
		})
	})
	t.Run("it does not wait for what cannot start", func(t *testing.T) {
		withProxy(t, oneUpstream+"    limits: 1/h\n", taking(3*time.Second), func(t *testing.T, r *rig) {
			underWay, waiting := r.startGet("/"), r.startGet("/")
			r.stop()
			assert.Equal(t, http.StatusOK, underWay().status)
			assert.Equal(t, http.StatusServiceUnavailable, waiting().status)
			assert.Equal(t, "stopping", waiting().own())
			assert.Less(t, r.now(), 4*time.Second)
		})
	})
	t.Run("it ends in time", func(t *testing.T) {
		withProxy(t, oneUpstream+"    parallel: 1\n", taking(time.Hour), func(t *testing.T, r *rig) {
			underWay, waiting := r.startGet("/"), r.startGet("/")
			r.stop()
			assert.Equal(t, "no-response", underWay().own())
			assert.Contains(t, underWay().body, "the proxy stopped first")
			assert.Equal(t, "stopping", waiting().own())
			assert.InDelta(t, 26, r.now().Seconds(), 0.1)
		})
	})
	t.Run("it waits for a WebSocket, and then closes it", func(t *testing.T) {
		withProxy(t, oneUpstream, echoAfterUpgrade, func(t *testing.T, r *rig) {
			conn := r.connect(upgradeRequest)
			require.Equal(t, http.StatusSwitchingProtocols, r.readReply(conn).status)
			r.stop()
			_, err := io.ReadAll(conn)
			require.NoError(t, err)
			assert.InDelta(t, 26, r.now().Seconds(), 0.1)
		})
	})
}

func TestAStateFileOutlivesTheProcess(t *testing.T) {
	file := fmt.Sprintf("state_file: %q\n%s    limits: 2/h\n", filepath.Join(t.TempDir(), "state.json"), oneUpstream)
	synctest.Test(t, func(t *testing.T) {
		first := newRig(t, file, nil)
		first.get("/")
		first.reload(file + "    parallel: 4\n")
		first.get("/")
		first.stop()
		assert.InDelta(t, 60, newRig(t, file, nil).get("/").at.Minutes(), 0.1)
	})
}

func TestBadArguments(t *testing.T) {
	damaged := filepath.Join(t.TempDir(), "state.json")
	require.NoError(t, os.WriteFile(damaged, []byte("{"), 0o600))
	const api = "http://127.0.0.1:9"
	for want, command := range map[string]Command{
		"give the URL of an API":      {},
		"begins with https://":        {Upstream: "api.test"},
		"no user or password":         {Upstream: "http://me:hunter2@api.test"},
		"--limit":                     {Upstream: api, Limit: []string{"ten"}},
		"--header number 1":           {Upstream: api, Header: []string{"Bearer hunter2"}},
		"any variable in it is set":   {Upstream: api, Header: []string{"Authorization: Bearer "}},
		"the proxy's file takes one":  {Upstream: api, Limit: []string{"9000 tokens/min"}},
		"--max-wait must be a time":   {Upstream: api, MaxWait: "30"},
		"--listen must be an address": {Upstream: api, Listen: "localhost"},
		"--host must be one name":     {Upstream: api, Host: []string{"*.test"}},
		"it needs a token":            {Upstream: api, Listen: ":0"},
		"listen on another port":      {Upstream: "http://localhost:8080"},
		"belong in the file":          {Upstream: api, Config: "sluice.yaml"},
		"missing.yaml":                {Config: "missing.yaml"},
		"state.json":                  {Upstream: api, Listen: "0", StateFile: damaged},
	} {
		var stderr strings.Builder
		assert.Equal(t, cli.CannotRun, command.Execute(t.Context(), cli.Streams{Err: &stderr}), want)
		assert.Contains(t, stderr.String(), want)
		assert.NotContains(t, stderr.String(), "hunter2")
	}
}
