package input

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/cmd/sluice/internal/credential"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
)

// maxURL is the most bytes that a URL may have. Few servers take more.
const maxURL = 16 << 10

// ParseURL reads an absolute URL.
func ParseURL(text string) (*url.URL, error) { return parseURL(strings.TrimFunc(text, isPadding), nil) }

func parseURL(text string, base *url.URL) (*url.URL, error) {
	switch {
	case len(text) > maxURL:
		return nil, fmt.Errorf("it is longer than the %d bytes that a URL may have", maxURL)
	case strings.ContainsRune(text, utf8.RuneError):
		return nil, errNotUTF8
	case strings.ContainsFunc(text, isSeparator):
		return nil, errors.New("it has a space or a quote inside; put one URL on a line, and write a space as %20")
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, errors.New("it is not a valid URL that begins with http:// or https://")
	}
	u.RawPath = urls.EscapedPath(u)

	isPath := strings.HasPrefix(text, "/") && !strings.HasPrefix(text, "//")
	switch {
	case isPath && base == nil:
		return nil, errors.New("it is only a path; give --base-url")
	case isPath:
		return join(base, u), nil
	case u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("it does not begin with http:// or https:// and a host, or with / for a path")
	}
	return u, nil
}

// join appends a path and its query to base. Segments that both end base and begin the path are written once,
// because OpenAI's batch files have /v1 in each line, and its SDKs have /v1 in the base URL.
func join(base, relative *url.URL) *url.URL {
	prefix := strings.TrimRight(base.EscapedPath(), "/")
	path := relative.EscapedPath()
	for i := range len(prefix) {
		if prefix[i] == '/' && strings.HasPrefix(path+"/", prefix[i:]+"/") {
			prefix = prefix[:i]
			break
		}
	}
	joined := *base
	joined.RawPath = prefix + path
	joined.Path, _ = url.PathUnescape(joined.RawPath) // both parts came from EscapedPath
	joined.RawQuery = urls.JoinQueries(base.RawQuery, relative.RawQuery)
	return &joined
}

// hidden stands for a credential, as in [url.URL.Redacted].
const hidden = "xxxxx"

// These name query parameters, in lower case and without hyphens or underscores. The first kind always holds a
// credential. The second is also used for ordinary data, as in ?key=colour.
var (
	secretParameters    = []string{"apikey", "apitoken", "accesstoken", "authtoken", "privatetoken", "clientsecret", "password"}
	ambiguousParameters = []string{"key", "token", "secret", "auth", "appid", "sig", "signature", "xamzsignature", "xamzsecuritytoken", "xgoogsignature"}

	withoutSeparators = strings.NewReplacer("-", "", "_", "")
)

// Redacted returns a URL with the credentials in its user information and its query hidden.
func Redacted(u *url.URL) string {
	shown := *u
	if u.User != nil {
		// Many APIs take a key in place of the user's name, with no password or a fixed one.
		password, _ := u.User.Password()
		if password == "" || credential.CouldBe(u.User.Username()) {
			shown.User = url.User(hidden)
		}
	}
	pairs := strings.Split(u.RawQuery, "&")
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		plainName := withoutSeparators.Replace(strings.ToLower(name))
		if slices.Contains(secretParameters, plainName) || slices.Contains(ambiguousParameters, plainName) && credential.CouldBe(value) {
			pairs[i] = name + "=" + hidden
		}
	}
	shown.RawQuery = strings.Join(pairs, "&")
	return shown.Redacted()
}
