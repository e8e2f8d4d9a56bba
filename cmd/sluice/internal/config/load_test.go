package config_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/cmd/sluice/internal/config"
	"github.com/sluice/sluice/quota"
)

// load reads a file, in a directory that also has some credentials.
func load(t *testing.T, dir, text string) (*config.Config, error) {
	t.Setenv("API_KEY", " hunter1\n")
	for name, content := range map[string]string{
		"sluice.yaml": text,
		"keys.txt":    "\uFEFF# two more\r\nhunter2\r\n\r\n  bearer hunter3  \r\n",
		"token.txt":   "hunter4\n",
		"empty.txt":   "\n",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	return config.Load(filepath.Join(dir, "sluice.yaml"))
}

const full = `listen: 0.0.0.0:9000
token: ${file:token.txt}
hosts: [sluice.internal]
max_wait: 5m
client_timeout: 20s
drain_timeout: 2m
max_requests: 500
max_body: 1MiB
max_buffered: 10 MB
state_file: state.json
tenants:
  gold: 4
  batch: 0.5
upstreams:
  llm:
    url: https://llm.test/v1
    path: /ai
    limits:
      requests: 10/s, 500/min
      tokens: 30000/min
    parallel: 8
    cost: tokens=100
    headers:
      X-Organization: org ${API_KEY}
    credentials:
      prefix: Bearer
      env: [API_KEY]
      files: [keys.txt]
    routes:
      POST /embeddings: {limits: 5/s, parallel: 2, cost: 3}
`

func TestEveryKey(t *testing.T) {
	dir := t.TempDir()
	got, err := load(t, dir, full)
	require.NoError(t, err)
	url, err := config.ParseURL("https://llm.test/v1")
	require.NoError(t, err)
	assert.Equal(t, &config.Config{
		Listen: "0.0.0.0:9000", Token: "hunter4", Hosts: []string{"sluice.internal"},
		MaxWait: 5 * time.Minute, ClientTimeout: 20 * time.Second, DrainTimeout: 2 * time.Minute,
		MaxRequests: 500, MaxBody: 1 << 20, MaxBuffered: 10_000_000,
		StateFile: filepath.Join(dir, "state.json"),
		Weights:   map[string]float64{"gold": 4, "batch": 0.5},
		Upstreams: []*config.Upstream{{
			Name: "llm", Path: "/ai", URL: url,
			Header: http.Header{"X-Organization": {"org hunter1"}},
			Pool:   config.Pool{Header: "Authorization", Values: []string{"Bearer hunter1", "Bearer hunter2", "bearer hunter3"}},
			Rules: config.Rules{
				Limits: []config.UnitLimits{
					{Unit: "requests", Limits: quota.Limits{{Count: 10, Per: time.Second}, {Count: 500, Per: time.Minute}}},
					{Unit: "tokens", Limits: quota.Limits{{Count: 30000, Per: time.Minute}}},
				},
				Parallel: 8,
				Costs:    []quota.Cost{{Unit: "tokens", N: 100}},
			},
			Routes: []config.Route{{Pattern: "POST /v1/embeddings", Rules: config.Rules{
				Limits:   []config.UnitLimits{{Unit: "requests", Limits: quota.Limits{{Count: 5, Per: time.Second}}}},
				Parallel: 2,
				Costs:    []quota.Cost{{Unit: "requests", N: 3}},
			}}},
		}},
	}, got)
}

func TestOtherSpellings(t *testing.T) {
	dir := t.TempDir()
	want, err := load(t, dir, full)
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"Windows":         "\uFEFF" + strings.ReplaceAll(full, "\n", "\r\n"),
		"UTF-16":          utf16,
		"document marks":  "---\n" + full + "---\n",
		"keys":            strings.NewReplacer("max_wait", "max-wait", "max_body", "maxBody", "upstreams", "Upstreams", "url", "URL").Replace(full),
		"values":          strings.NewReplacer("5m\n", "5 M\n", "/ai", "ai/", "llm.test/v1", "LLM.test/v1/", "POST /", "post  /").Replace(full),
		"lists":           strings.NewReplacer("[API_KEY]", "API_KEY", "10/s, 500/min", "[10/s, 500/min]", "[sluice.internal]", "Sluice.Internal:9000").Replace(full),
		"weights as keys": strings.Replace(full, "gold: 4", "Gold: {weight: 4}", 1),
	} {
		got, err := load(t, dir, text)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestAnAliasRepeatsAValue(t *testing.T) {
	got, err := load(t, t.TempDir(), "upstreams:\n  a: {url: 'http://a.test', limits: &slow 1/s}\n  b: {url: 'http://b.test', limits: *slow}\n")
	require.NoError(t, err)
	assert.Equal(t, quota.Limits{{Count: 1, Per: time.Second}}, got.Upstreams[1].Limits[0].Limits)
}

func TestMistakesAreReportedByLineAndName(t *testing.T) {
	for _, c := range [][3]string{
		{"max_wait: 5m", "max_wiat: 5m", "line 4: max_wiat: unknown key; the keys here are client_timeout,"},
		{"max_wait: 5m", "max_wait: 300", "line 4: max_wait: must be a time"},
		{"max_wait: 5m", "max_wait:", "line 4: max_wait: must have one value"},
		{"max_wait: 5m", "max_wait: 5m\nmax-wait: 6m", "line 5: max-wait: is given twice; it is on line 4 too"},
		{"0.0.0.0:9000", "http://localhost:9000", "line 1: listen: must be an address"},
		{"${file:token.txt}", "${NO_SUCH_TOKEN}", "line 2: token: the environment variable NO_SUCH_TOKEN is not set"},
		{"token.txt", "empty.txt", "line 2: token: that file is empty"},
		{"500\n", "0\n", "line 7: max_requests: must be a whole number above zero"},
		{"1MiB", "1,5MB", "line 8: max_body: must be a size"},
		{"state_file: state.json", "redis: hunter1@localhost", "line 10: redis: must be a URL"},
		{"max_wait: 5m", "redis: redis://localhost", "line 10: state_file: cannot be given with redis"},
		{"gold: 4", "gold: -4", "line 12: tenants.gold: must be a number above zero"},
		{"  llm:", "  l/m:", "line 15: upstreams.l/m: a name may have only"},
		{"  llm:", "  ai: http://a.test\n  llm:", "line 16: upstreams.llm: has the same path as ai"},
		{"    url: https://llm.test/v1\n", "", "line 15: upstreams.llm: has no url"},
		{"https://llm.test", "llm.test", "line 16: upstreams.llm.url: must be a URL"},
		{"https://llm.test", "https://me:hunter1@llm.test", "line 16: upstreams.llm.url: must have no user"},
		{"/ai", "/_sluice/ai", "line 17: upstreams.llm.path: must be a plain path"},
		{"30000/min", "lots", "line 20: upstreams.llm.limits.tokens: "},
		{" 30000/min", "", "line 20: upstreams.llm.limits.tokens: must have one value"},
		{"tokens=100", "tokens", "line 22: upstreams.llm.cost: must be like"},
		{"X-Organization", "Authorization", "line 15: upstreams.llm: has Authorization in both"},
		{"X-Organization", "X Organization", "line 24: upstreams.llm.headers.X Organization: must be the name of a header"},
		{"org ${API_KEY}", "${file:keys.txt}", "line 24: upstreams.llm.headers.X-Organization: must be one line"},
		{"[API_KEY]", "[sk-hunter1]", "line 27: upstreams.llm.credentials.env: must name an environment variable"},
		{"[API_KEY]", "\n        - ${API_KEY}", "line 28: upstreams.llm.credentials.env: must name an environment variable"},
		{"[keys.txt]", "[hunter1]", "line 28: upstreams.llm.credentials.files: cannot read that file"},
		{"      env: [API_KEY]\n      files: [keys.txt]\n", "", "line 25: upstreams.llm.credentials: has no credential"},
		{"POST /embeddings", "/users/:id", "line 30: upstreams.llm.routes./users/:id: must be like"},
		{"POST /embeddings", "/users/*", "line 30: upstreams.llm.routes./users/*: must be like"},
		{"POST /embeddings", "/users/{id", "line 30: upstreams.llm.routes./users/{id: must be like"},
		{"POST /embeddings", "/v1/embeddings", "begins with the path that the url has already"},
		{"POST /embeddings", "/{a}/b: {}\n      /a/{b}", "line 31: upstreams.llm.routes./a/{b}: overlaps an earlier route"},
		{"cost: 3", "cost: {tokens: many}", "cost.tokens: must be like"},
		{"cost: 3", "cost: {X-Key:hunter2}", `put a space after "X-Key:"`},
		{"cost: 3", "costs: 3", "line 30: upstreams.llm.routes.POST /embeddings.costs: unknown key"},
		{"  gold: 4", "\tgold: 4", "line 12"},
		{"tenants:", "---\ntenants:", "line 11: a second document"},
		{full, "", "the file is empty"},
		{full, "listen: 8080", "there must be at least one upstream"},
		{full, "- hunter1", "line 1: must be a mapping"},
	} {
		require.Contains(t, full, c[0])
		_, err := load(t, t.TempDir(), strings.Replace(full, c[0], c[1], 1))
		require.Error(t, err, c[2])
		assert.Contains(t, err.Error(), "sluice.yaml: ")
		assert.Contains(t, err.Error(), c[2])
		assert.NotContains(t, err.Error(), "hunter")
	}
}

func TestAllMistakesAreReportedAtOnce(t *testing.T) {
	_, err := load(t, t.TempDir(), strings.NewReplacer("5m", "soon", "parallel", "at_once").Replace(full))
	require.Error(t, err)
	assert.Len(t, strings.Split(err.Error(), "\n"), 3)
}

func TestDurationsAreSpeltAsInLimits(t *testing.T) {
	for text, want := range map[string]time.Duration{"1h30m": 90 * time.Minute, "5min": 5 * time.Minute, "2 Hours": 2 * time.Hour, "1d": 24 * time.Hour} {
		got, err := config.ParseDuration(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"30", "0s", "-1m", "soon"} {
		_, err := config.ParseDuration(text)
		assert.Error(t, err, text)
	}
}

func TestAVariableWithoutBracesIsAMistake(t *testing.T) {
	_, err := load(t, t.TempDir(), "upstreams:\n  api:\n    url: https://api.test\n    headers:\n      Authorization: Bearer $API_KEY\n")
	assert.ErrorContains(t, err, "write a variable as ${NAME}")
}
