package hdr

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

var builtinNames = newNameIndex(nil)

// Parse reports what a response says about rate limits. now is when it arrived,
// and h may be nil. A response with no rate headers costs no allocation.
//
// The report is Throttled on status 429 or 418, and on a 403 that has a Retry-After
// or a quota with nothing left. A 503 is not Throttled, though its Retry-After is
// reported. A [Sign] in the headers overrules the status. Use [ParseResponse] to find
// the signs in a body too.
//
// The server's clock may differ from ours, so a date or timestamp is measured against
// the Date header. If now is within the second that Date names, now is used instead,
// since it is more precise. No ResetAt is before now.
func Parse(status int, h http.Header, now time.Time) quota.Report {
	return (&Parser{}).Parse(status, h, now)
}

// ParseResponse is [Parse] for a whole response, so it also finds the signs in a body.
//
// It reads the body only if the status, the headers and the request's path fit a [Sign] that
// needs it, and then at most 64 KiB, for at most a second. It leaves a stream alone. Afterwards
// resp.Body still gives the whole body, and must still be closed.
func ParseResponse(resp *http.Response, now time.Time) quota.Report {
	return (&Parser{}).ParseResponse(resp, now)
}

// Parser is [Parse] with more dialects or signs, or another reset format. It is safe for
// concurrent use. A nil or zero Parser behaves as Parse does.
type Parser struct {
	names  *nameIndex
	signs  *signTable
	format ResetFormat
}

// NewParser returns a parser that knows the given dialects, followed by the built-in
// ones. A header belongs to the first dialect that names it exactly, or else to the
// first whose pattern matches it. NewParser panics on an invalid Dialect.
func NewParser(dialects ...Dialect) *Parser {
	return &Parser{names: newNameIndex(dialects)}
}

// WithResetFormat returns a copy of p that reads resets as f instead of
// [ByValue], in every dialect without a ResetFormat of its own. The IETF
// RateLimit field, whose format is fixed, is not affected.
func (p *Parser) WithResetFormat(f ResetFormat) *Parser {
	if !f.valid() {
		panic(fmt.Sprintf("hdr: unknown ResetFormat %d", f))
	}
	next := p.withDefaults()
	next.format = f
	return &next
}

// WithSigns returns a copy of p that tries the given signs before those that p has. It panics
// on an invalid Sign.
func (p *Parser) WithSigns(signs ...Sign) *Parser {
	next := p.withDefaults()
	next.signs = next.signs.with(signs)
	next.names = next.names.withClues(signs)
	return &next
}

// withDefaults returns a copy of p that has the built-in tables in place of any that it lacks.
func (p *Parser) withDefaults() Parser {
	var parser Parser
	if p != nil {
		parser = *p
	}
	if parser.names == nil {
		parser.names = builtinNames
	}
	if parser.signs == nil {
		parser.signs = builtinSignTable()
	}
	return parser
}

// Parse is the package's [Parse], with p's dialects and signs.
func (p *Parser) Parse(status int, h http.Header, now time.Time) quota.Report {
	return p.parse(&response{status: status, header: h}, now)
}

// ParseResponse is the package's [ParseResponse], with p's dialects and signs.
func (p *Parser) ParseResponse(resp *http.Response, now time.Time) quota.Report {
	r := responseOf(resp)
	return p.parse(&r, now)
}

// Rejects reports whether a response turns away the request's credential, so that another
// credential may fare better. It does if it shows a [Rejected] sign. If no sign says what is wrong,
// it also does if it is a 401, a 402 other than for a declined payment, or a 400 that tells of an
// empty balance or an invalid key. The body is read as by [ParseResponse].
func (p *Parser) Rejects(resp *http.Response) bool {
	r := responseOf(resp)
	keys := slices.Collect(maps.Keys(r.header))
	sign := p.withDefaults().signs.find(&r, keys)
	if sign == nil || sign.Meaning == Retry || sign.Meaning == DoNotRetry {
		sign = credentialSignTable().find(&r, keys)
	}
	return sign != nil && sign.Meaning == Rejected
}

// usualHeaders and usualQuotas are enough for nearly every response. Slices of these sizes
// start on the stack, so parsing usually allocates nothing but the readings.
const (
	usualHeaders = 8
	usualQuotas  = 2
)

// parse takes a response through the four steps in the package's overview.
func (p *Parser) parse(resp *response, now time.Time) quota.Report {
	parser := p.withDefaults()
	headers, clueKeys := parser.names.scan(resp.header, make([]rateHeader, 0, usualHeaders), make([]string, 0, usualHeaders))

	var (
		report        quota.Report
		fromCache     bool
		refusalIsFree bool // as in Dialect, for the dialect that gave the report its cost
	)
	candidates := make([]candidate, 0, usualQuotas)
	clock := serverClock{now: now}
	for len(headers) > 0 {
		g := group{serverClock: clock}
		headers = g.take(headers, parser.format)
		if g.dialect == nil { // the group of Date and Age, which comes first
			clock.date = g.values[roleDate]
			age := parseDecimal(firstEntry(g.values[roleAge]))
			fromCache = age.whole > 0 && !age.negative
			continue
		}
		if fromCache && g.dialect.RetryAfter == "" {
			continue // a cached response's counts are out of date, but its wait still holds
		}
		hadCost := report.HasConsumed
		g.readResponseFacts(&report)
		candidates = g.readQuotas(candidates, &report)
		if report.HasConsumed && !hadCost {
			refusalIsFree = g.dialect.refusalIsFree
		}
	}
	report.Readings = toReadings(candidates)

	report.Throttled = isRefusal(resp.status, &report)
	if sign := parser.signs.find(resp, clueKeys); sign != nil {
		sign.applyTo(&report)
		sign.addWait(&report, resp, &clock)
	}
	report.Global = report.Throttled && (report.Global || resp.status == statusBanned)
	if report.Throttled && refusalIsFree {
		report.Consumed, report.HasConsumed, report.ConsumedUnit = 0, false, ""
	}
	return report
}

// statusBanned is what Binance answers when it has banned an address from all of its routes.
const statusBanned = http.StatusTeapot

// isRefusal reports whether a status means that a limit turned the request away. A 403 usually
// means a lack of permission, so it counts only if the headers in the report point to a limit.
func isRefusal(status int, report *quota.Report) bool {
	switch status {
	case http.StatusTooManyRequests, statusBanned:
		return true
	case http.StatusForbidden:
		return report.HasRetryAfter || hasEmptyQuota(report)
	}
	return false
}

func hasEmptyQuota(report *quota.Report) bool {
	return slices.ContainsFunc(report.Readings, func(r quota.Reading) bool { return r.HasRemaining && r.Remaining == 0 })
}
