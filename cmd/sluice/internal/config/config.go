// Package config holds the proxy's settings, and reads them from a YAML file.
//
// Any text in the file may be a credential that was put in the wrong place. So errors name a line and a key, and quote
// only the values that must be numbers, limits or routes.
package config

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/quota"
)

// OwnPath is where the proxy serves its own pages. No upstream is reached under it.
const OwnPath = "/_sluice"

// Config is all of the proxy's settings. docs/command.md describes each.
type Config struct {
	Listen string
	Token  string   // that clients must show, or ""
	Hosts  []string // more names by which clients may call the proxy, in lower case

	MaxWait       time.Duration // for a request's turn
	ClientTimeout time.Duration // for a client to send or to take the next part of a body
	DrainTimeout  time.Duration // for requests to finish at shutdown

	MaxRequests int64 // waiting or under way, at each upstream
	MaxBody     int64 // the largest body that is kept to be sent again, in bytes
	MaxBuffered int64 // the same for all bodies together

	StateFile string
	Redis     *redis.Options

	Weights   map[string]float64 // by the tenant's name, in lower case
	Upstreams []*Upstream
}

// Defaults returns the settings of a proxy that has no upstream yet.
func Defaults() *Config {
	return &Config{
		Listen:        "127.0.0.1:8080",
		MaxWait:       90 * time.Minute, // as in httpsched: it outlasts an hourly quota
		ClientTimeout: time.Minute,
		DrainTimeout:  25 * time.Second, // Kubernetes kills a process after 30
		MaxRequests:   10_000,
		MaxBody:       32 << 20, // the largest request that the LLM vendors take
		MaxBuffered:   512 << 20,
	}
}

// Upstream is one API behind the proxy.
type Upstream struct {
	Name   string
	Path   string      // under which clients reach it: "" for the root, or else with a slash first and none last
	URL    *url.URL    // its path has no slash last
	Header http.Header // replaces what the client sent under the same names
	Pool   Pool
	Rules
	Routes []Route
}

// Pool is the credentials of which each request gets one. It may have none.
type Pool struct {
	Header string
	Values []string
}

// Rules is the limits and costs of an upstream, or of one of its routes.
type Rules struct {
	Limits   []UnitLimits
	Parallel int64        // the most requests under way, or 0 for any number
	Costs    []quota.Cost // of a request that states none in those units
}

// UnitLimits is the limits in one unit, such as requests or tokens.
type UnitLimits struct {
	Unit   string
	Limits quota.Limits
}

// Route is the requests that match a pattern.
type Route struct {
	Pattern string // as for http.ServeMux, with the whole path that the upstream sees
	Rules
}

// ParseURL reads the URL of an upstream.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil, u.Scheme != "http" && u.Scheme != "https", u.Hostname() == "", strings.ContainsAny(u.Host, "*,;"):
		return nil, errors.New("must be a URL that begins with https:// or http://, such as https://api.example.com")
	case u.User != nil:
		return nil, errors.New("must have no user or password; give those in an Authorization header")
	}
	u.Host = strings.ToLower(u.Host)
	u.Path = strings.TrimRight(u.Path, "/")
	u.RawPath = strings.TrimRight(u.RawPath, "/")
	u.Fragment = ""
	return u, nil
}

// TenantName returns the one spelling of a tenant's name.
func TenantName(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// CutPath returns what follows a prefix in a path, if the prefix ends where one of the path's segments does.
func CutPath(path, prefix string) (rest string, found bool) {
	rest, found = strings.CutPrefix(path, prefix)
	return rest, found && (rest == "" || rest[0] == '/')
}
