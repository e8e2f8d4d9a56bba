package quota

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
)

var (
	// countDigits matches a number that is plain, or grouped in threes.
	countDigits = regexp.MustCompile(`^\+?(?:\d*|[1-9]\d{0,2}(?:[,_' ]\d{3})+)(?:\.\d+)?$`)

	// dottedThousand matches "1.000", which is a thousand in much of Europe.
	dottedThousand = regexp.MustCompile(`^\+?[1-9]\d{0,2}\.\d{3}$`)

	groupMarks  = strings.NewReplacer(",", "", "_", "", "'", "", " ", "")
	countScales = map[string]int64{"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6}
)

// parseCount reads a count exactly, fraction and all. scale is a key of countScales.
func parseCount(digits, scale string) (*big.Rat, error) {
	n, ok := new(big.Rat).SetString(groupMarks.Replace(digits))
	switch {
	case ok && n.Sign() <= 0:
		return nil, errors.New(`the count must be positive (write "unlimited" for no limit)`)
	case !ok || !countDigits.MatchString(digits):
		return nil, fmt.Errorf("%q is not a number: write it like 1500, 1,500 or 1.5k", digits)
	case scale == "" && dottedThousand.MatchString(digits):
		return nil, fmt.Errorf("the point in %q could mark thousands or a fraction: write %s for thousands, or %s0 for a fraction",
			digits, strings.Replace(digits, ".", "", 1), digits)
	}
	return n.Mul(n, big.NewRat(countScales[scale], 1)), nil
}

// periodUnits runs from longest to shortest. Limits are printed with a unit's first name.
var periodUnits = []struct {
	length time.Duration
	names  []string
}{
	{7 * day, []string{"week", "weeks", "w", "wk", "wks"}},
	{day, []string{"day", "days", "d"}},
	{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
	{time.Minute, []string{"min", "mins", "m", "minute", "minutes"}},
	{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
	{time.Millisecond, []string{"ms", "msec", "millisecond", "milliseconds"}},
	{time.Microsecond, []string{"us", "µs", "μs", "microsecond", "microseconds"}},
	{time.Nanosecond, []string{"ns", "nanosecond", "nanoseconds"}},
}

var (
	// periodTerm matches the first term of a period, and gives its number and its unit.
	periodTerm = regexp.MustCompile(`^(\d*\.?\d+)?[ -]?(\pL+)\.? ?`)

	// unevenUnit matches the units whose length varies.
	unevenUnit = regexp.MustCompile(`^(?:` + monthNames + `|y|yr|year)s?$`)

	// oneMonth matches the only period in such a unit that a limit can have.
	oneMonth = regexp.MustCompile(`^(?:1[ -]?)?(?:` + monthNames + `)s?\.?$`)

	// wordsAfterMonth matches "month utc", and gives what follows the month. A further term of a period, as in
	// "1mo 2d", is not such a word.
	wordsAfterMonth = regexp.MustCompile(`^(?:1[ -]?)?(?:` + monthNames + `)s?\.? (\D.*)$`)
)

const monthNames = `mo|mon|mth|month`

// parsePeriod reads "min", "2 minutes", "1h30m" or "month".
func parsePeriod(text string) (time.Duration, error) {
	if oneMonth.MatchString(text) {
		return Month, nil
	}
	if m := wordsAfterMonth.FindStringSubmatch(text); m != nil {
		return 0, fmt.Errorf(`unexpected %q after the month: the word "calendar" comes next, then the time zone and any billing day, as in %s`,
			m[1], monthExample)
	}
	total := new(big.Rat)
	rest := text
	for {
		m := periodTerm.FindStringSubmatch(rest)
		needsNumber := rest != text || strings.HasPrefix(rest, "-") // only a first term may be a bare unit
		if m == nil || (needsNumber && m[1] == "") {
			return 0, fmt.Errorf(`%q is not a period: write it like "s", "2min" or "1h30m"`, text)
		}
		length, err := periodUnit(m[2])
		if err != nil {
			return 0, err
		}
		term := big.NewRat(int64(length), 1)
		if n, ok := new(big.Rat).SetString(m[1]); ok {
			term.Mul(term, n)
		}
		total.Add(total, term)
		rest = rest[len(m[0]):]
		if rest == "" {
			return ceilDuration(total)
		}
	}
}

func periodUnit(name string) (time.Duration, error) {
	for _, u := range periodUnits {
		if slices.Contains(u.names, name) {
			return u.length, nil
		}
	}
	if unevenUnit.MatchString(name) {
		return 0, errors.New(`months and years vary in length: write a single month like ` + monthExample +
			`, where the billing day is optional, or give the period in days, such as "31 days"`)
	}
	return 0, fmt.Errorf("%q is not a unit of time: use ms, s, min, h, day, week or month", name)
}

// ceilDuration rounds up, so that rounding never loosens a limit.
func ceilDuration(nanos *big.Rat) (time.Duration, error) {
	n, rem := new(big.Int).QuoRem(nanos.Num(), nanos.Denom(), new(big.Int))
	n.Add(n, big.NewInt(int64(rem.Sign())))
	switch {
	case n.Sign() == 0:
		return 0, errors.New("the period must be positive")
	case !n.IsInt64():
		return 0, errors.New("the period is too long")
	}
	return time.Duration(n.Int64()), nil
}

const (
	offsetLayout        = "UTC-07:00"
	offsetLayoutSeconds = "UTC-07:00:00"
)

var (
	zoneWord = regexp.MustCompile(`[a-z]+`)

	// looseOffset matches "UTC-8", "GMT+5:30" and "UTC+0530", and gives the sign, the hours and any minutes.
	looseOffset = regexp.MustCompile(`^(?:UTC|GMT)([-+])(\d\d?)(?::?(\d\d))?$`)
)

// parseZone reads "UTC", an offset from it, or a zone's name. The zone database minds letter
// case, so a name is tried as written, as in "America/New_York", and in capitals.
func parseZone(name string) (*time.Location, error) {
	if name == "" {
		return nil, errors.New(`a calendar limit needs a time zone, as in "calendar UTC" or "calendar America/New_York"`)
	}
	upper := strings.ToUpper(name)
	if upper == "UTC" {
		return time.UTC, nil
	}
	if zone, ok := parseOffset(upper); ok {
		return zone, nil
	}
	titled := zoneWord.ReplaceAllStringFunc(strings.ToLower(name), func(w string) string { return strings.ToUpper(w[:1]) + w[1:] })
	for _, spelling := range []string{name, titled, upper} {
		if zone, err := time.LoadLocation(spelling); err == nil {
			return zone, nil
		}
	}
	// An offset is named in its full form, so that every spelling of it is the same zone in saved state and in Redis.
	if m := looseOffset.FindStringSubmatch(upper); m != nil {
		if zone, ok := parseOffset(fmt.Sprintf("UTC%s%02s:%02s", m[1], m[2], m[3])); ok {
			return zone, nil
		}
	}
	return nil, fmt.Errorf("unknown time zone %q: write it like America/New_York or UTC+05:30 (without a system zone database, import time/tzdata)", name)
}

// parseOffset reads an offset in its full form, such as "UTC-08:00".
func parseOffset(name string) (zone *time.Location, ok bool) {
	for _, layout := range []string{offsetLayout, offsetLayoutSeconds} {
		if t, err := time.Parse(layout, name); err == nil {
			_, offset := t.Zone()
			return time.FixedZone(name, offset), true
		}
	}
	return nil, false
}
