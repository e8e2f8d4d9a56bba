package config

import (
	"errors"
	"net/http"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
	"github.com/sluice/sluice/quota"
)

// This file reads the upstreams of a file.

var (
	upstreamName = regexp.MustCompile(`^[A-Za-z0-9][-A-Za-z0-9._]*$`)
	plainPath    = regexp.MustCompile(`^(/[-A-Za-z0-9._~]+)*$`) // one that needs no escaping
)

func (c *Config) readUpstreams(n node) {
	nameAt := map[string]string{}
	for _, e := range n.entries(strings.ToLower) {
		u := readUpstream(e)
		if other, taken := nameAt[u.Path]; taken {
			e.fail("has the same path as %s", other)
		}
		nameAt[u.Path] = u.Name
		c.Upstreams = append(c.Upstreams, u)
	}
}

func readUpstream(e entry) *Upstream {
	if !upstreamName.MatchString(e.key) {
		e.fail("a name may have only letters, digits, dots, hyphens and underscores, and begins with a letter or a digit")
	}
	u := &Upstream{Name: e.key, Path: "/" + e.key, Header: http.Header{}}
	if e.Kind == yaml.ScalarNode {
		into(&u.URL, ParseURL)(e.node)
		return u
	}

	var routes []entry // they are read last, since their patterns depend on the URL
	hasURL := false
	known := u.fields()
	known["path"] = into(&u.Path, parsePath)
	known["headers"] = u.readHeaders
	known["credentials"] = u.Pool.read
	known["routes"] = func(n node) { routes = n.entries(strings.TrimSpace) }
	known["url"] = func(n node) {
		hasURL = true
		into(&u.URL, ParseURL)(n)
	}
	e.read(known)

	if !hasURL {
		e.fail("has no url")
	}
	if u.Header.Get(u.Pool.Header) != "" {
		e.fail("has %s in both headers and credentials", u.Pool.Header)
	}
	if u.URL != nil {
		u.readRoutes(routes)
	}
	return u
}

func parsePath(text string) (string, error) {
	cleaned := strings.TrimSuffix(path.Clean("/"+text), "/")
	_, isOwn := CutPath(cleaned, OwnPath)
	if isOwn || !plainPath.MatchString(cleaned) {
		return "", errors.New("must be a plain path, such as /github or /, and not under " + OwnPath)
	}
	return cleaned, nil
}

func (u *Upstream) readHeaders(n node) {
	for _, e := range n.entries(strings.ToLower) {
		name, err := parseHeaderName(e.key)
		e.check(err)
		u.Header.Set(name, valueOf(e.node, parseHeaderValue))
	}
}

func parseHeaderName(text string) (string, error) {
	name := strings.TrimSuffix(text, ":")
	if !httpguts.ValidHeaderFieldName(name) {
		return "", errors.New("must be the name of a header, such as Authorization")
	}
	return http.CanonicalHeaderKey(name), nil
}

// shellVariable matches a value that ends as "Bearer $TOKEN" does.
var shellVariable = regexp.MustCompile(`(^|\s)\$[A-Z][A-Z0-9_]*$`)

func parseHeaderValue(text string) (string, error) {
	if shellVariable.MatchString(text) {
		return "", errors.New("would be sent as it stands; write a variable as ${NAME}")
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", errors.New("must be one line of plain ASCII text")
	}
	return text, nil
}

// fields returns the keys that an upstream and a route both have.
func (r *Rules) fields() fields {
	return fields{
		"limits":   r.readLimits,
		"parallel": into(&r.Parallel, parseCount),
		"cost":     r.readCosts,
	}
}

// readCosts reads costs as a header has them, or a mapping from units to numbers.
func (r *Rules) readCosts(n node) {
	if n.Kind != yaml.MappingNode {
		r.Costs = valueOf(n, ParseCosts)
		return
	}
	for _, unit := range n.entries(keySpelling) {
		parse := func(number string) ([]quota.Cost, error) { return ParseCosts(unit.key + "=" + number) }
		r.Costs = append(r.Costs, valueOf(unit.node, parse)...)
	}
}

// readLimits reads either limits in requests, or a mapping from units to limits.
func (r *Rules) readLimits(n node) {
	units := []entry{{quota.Requests, n}}
	if n.Kind == yaml.MappingNode {
		units = n.entries(keySpelling)
	}
	for _, unit := range units {
		unit.check(checkUnit(unit.key))
		all := UnitLimits{Unit: unit.key}
		for _, item := range unit.items() {
			all.Limits = append(all.Limits, valueOf(item, cli.ParseLimitText)...)
		}
		r.Limits = append(r.Limits, all)
	}
}
