package batch

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
)

// echoHeaders shows what a request had. It follows ?to= with a redirect.
func echoHeaders(w http.ResponseWriter, r *http.Request) {
	if to := r.URL.Query().Get("to"); to != "" {
		http.Redirect(w, r, to, http.StatusFound)
		return
	}
	fmt.Fprint(w, r.UserAgent(), ":", r.Header.Get("X-Api-Key"))
}

func bodies(results []journal.Result) (texts []string) {
	for _, r := range results {
		texts = append(texts, r.Body)
	}
	return texts
}

var headerFlags = []string{"-H", "x-api-key:  k,1", "-H", "user-agent: me"}

func TestWhichHostsGetACredential(t *testing.T) {
	a, b := serve(t, echoHeaders), serve(t, echoHeaders)
	for name, test := range map[string]struct{ args, want []string }{
		"the first line's": {nil, []string{"me:k,1", "me:"}},
		"the base URL's":   {[]string{"--base-url", b.url}, []string{"me:", "me:k,1"}},
		"a named one":      {[]string{"--header-host", strings.TrimPrefix(b.url, "http://")}, []string{"me:", "me:k,1"}},
		"both":             {[]string{"--header-host", a.url + "/v1, " + b.url}, []string{"me:k,1", "me:k,1"}},
		"all":              {[]string{"--header-host", "*"}, []string{"me:k,1", "me:k,1"}},
	} {
		got := runWith(t, a.gets("a")+b.gets("b"), append(test.args, headerFlags...)...)
		assert.Equal(t, test.want, bodies(got.results), name)
		assert.Equal(t, test.want[0] != test.want[1], strings.Contains(got.messages, "are sent without --header X-Api-Key, which goes only to"), name)
	}
	assert.NotContains(t, runWith(t, a.gets("a")+b.gets("b"), "-H", "Accept: text/csv").messages, "--header")
}

func TestResumedRunTrustsTheSameHost(t *testing.T) {
	a, b := serve(t, echoHeaders), serve(t, echoHeaders)
	output := tempPath(t)
	args := append([]string{"--output", output}, headerFlags...)
	runWith(t, a.gets("1"), args...)
	runWith(t, a.gets("1")+b.gets("2")+a.gets("3"), args...)
	assert.Equal(t, []string{"me:k,1", "me:", "me:k,1"}, bodies(decode(t, readFile(t, output))))
}

func TestResumedRunDoesNotInheritHeaderHost(t *testing.T) {
	a, b := serve(t, echoHeaders), serve(t, echoHeaders)
	output := tempPath(t)
	runWith(t, a.gets("1"), "--output", output, "--header-host", "*", "-H", "X-Trace: 1", "-H", "User-Agent: me")
	runWith(t, a.gets("1")+b.gets("2")+a.gets("3"), append([]string{"--output", output}, headerFlags...)...)
	assert.Equal(t, []string{"me:", "me:", "me:k,1"}, bodies(decode(t, readFile(t, output))))
}

func TestCredentialsFollowNoRedirectToAnotherOrigin(t *testing.T) {
	a, b := serve(t, echoHeaders), serve(t, echoHeaders)
	awayAndBack := "?to=" + url.QueryEscape(b.url+"/?to="+a.url)
	own := fmt.Sprintf(`{"url":"%s/?to=%s","headers":{"X-Api-Key":"own"}}`, a.url, b.url)
	got := runWith(t, a.gets("?to=/here", "?to="+b.url, awayAndBack)+own, append([]string{"--header-host", "*"}, headerFlags...)...)
	assert.Equal(t, []string{"me:k,1", "me:", "me:", "me:"}, bodies(got.results))
}

func TestWhatAnOriginCovers(t *testing.T) {
	for _, test := range []struct {
		named, other string
		want         bool
	}{
		{"API.example.com", "https://api.example.com:443/a", true},
		{"api.example.com", "http://api.example.com", false},
		{"http://api.example.com", "https://api.example.com", true},
		{"localhost:8080", "http://localhost:8080", true},
		{"https://api.example.com", "http://api.example.com", false},
		{"api.example.com:443", "http://api.example.com", false},
		{"api.example.com", "https://api.example.com:8443", false},
		{"example.com", "https://api.example.com", false},
		{"example.com", "https://example.com.test", false},
		{"[::1]:8080", "http://[::1]:8080", true},
	} {
		named, ok := parseOrigin(test.named)
		require.True(t, ok)
		other, ok := parseOrigin(test.other)
		require.True(t, ok)
		assert.Equal(t, test.want, covers(named, other), "%+v", test)
	}
}

func TestNoCredentialIsWrittenAnywhere(t *testing.T) {
	t.Parallel()
	api := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			panic(http.ErrAbortHandler)
		}
	})
	withUser := func(user string) string { return strings.Replace(api.url, "//", "//"+user+"@", 1) }
	dir := t.TempDir()
	got := runWith(t, strings.Join([]string{
		withUser("ann:s3cret"),
		withUser("s3cret"),
		withUser("s3cret-0123456789:x-oauth-basic"),
		api.url + "/?api_key=s3cret&key=s3cret-0123456789",
		`{"url":"` + withUser("ann:s3cret") + `/?access_token=s3cret","method":"POST","headers":{"Authorization":"s3cret"}}`,
		`{"url":"` + api.url + `","headers":{"Authorization: s3cret":""}}`,
		`{"url":"` + api.url + `","headers":{"Authorization":"s3cret\nx"}}`,
		`{"url":"` + api.url + `","Bearer s3cret-0123456789":1}`,
		`{"url": s3cret}`,
	}, "\n"), "--output", filepath.Join(dir, "out"), "--limit", "100/h", "-H", "X-Api-Key: s3cret")
	assert.Equal(t, cli.SomeFailed, got.code)
	assert.Contains(t, got.messages, "4 succeeded, 0 failed, 1 uncertain, 4 bad lines")
	assert.NotContains(t, got.messages, "s3cret")
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			assert.NotContains(t, readFile(t, path), "s3cret", path)
		}
		return err
	}))
}
