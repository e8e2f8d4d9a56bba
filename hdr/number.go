package hdr

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const digits = "0123456789"

// A decimal keeps nine places after the point, which for seconds is a nanosecond.
const (
	maxPlaces = 9
	billion   = 1_000_000_000
)

// decimal is an exact number as a server wrote it. strconv.ParseFloat will not do: it would lose
// the low digits of large counts, and it also accepts "NaN", "1e3" and "0x1p4".
//
// The zero decimal is absent, which is what a missing or unreadable number gives.
type decimal struct {
	whole      int64 // without the sign; math.MaxInt64 if the digits overflow
	billionths int64 // the fraction
	places     int   // how many digits follow the point, at most maxPlaces
	negative   bool
	present    bool
}

// isAmount reports whether n is present and not negative, as a count or a length of time must be.
func (n decimal) isAmount() bool { return n.present && !n.negative }

// parseDecimal reads digits with an optional minus sign and fraction. If they overflow, the
// number is absent.
func parseDecimal(s string) decimal {
	n, overflow := parseSaturating(s)
	if overflow {
		return decimal{}
	}
	return n
}

// parseSaturating is parseDecimal, except that it accepts digits that overflow, and says so.
func parseSaturating(s string) (n decimal, overflow bool) {
	s, hasMinus := strings.CutPrefix(s, "-")
	whole, fraction, hasPoint := strings.Cut(s, ".")
	if !isDigits(whole) || (hasPoint && !isDigits(fraction)) {
		return decimal{}, false
	}

	var err error
	n.whole, err = strconv.ParseInt(whole, 10, 64) // on overflow it gives math.MaxInt64
	n.places = min(len(fraction), maxPlaces)
	worth := int64(billion)
	for _, digit := range fraction[:n.places] {
		worth /= 10
		n.billionths += int64(digit-'0') * worth
	}
	n.negative = hasMinus && (n.whole > 0 || n.billionths > 0)
	n.present = true
	return n, err != nil
}

// isDigits reports whether s is one or more digits and nothing else.
func isDigits(s string) bool {
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return false
		}
	}
	return s != ""
}

// ceil returns n, without its sign, rounded up.
func (n decimal) ceil() int64 {
	if n.billionths > 0 && n.whole < math.MaxInt64 {
		return n.whole + 1
	}
	return n.whole
}

// times returns n units, or the longest Duration if that would overflow. If n has a fraction,
// the unit must be a second or less.
func (n decimal) times(unit time.Duration) time.Duration {
	if n.whole >= int64(math.MaxInt64/unit) {
		return math.MaxInt64
	}
	return time.Duration(n.whole)*unit + time.Duration(n.billionths)*unit/billion
}

// lastDigitWorth returns what 1 in the last digit of a time is worth, if the time is in unit and
// has so many places after the point. For "1.75" seconds, it is 10 ms.
func lastDigitWorth(unit time.Duration, places int) time.Duration {
	for range places {
		unit /= 10
	}
	return max(unit, time.Nanosecond)
}
