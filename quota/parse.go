package quota

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	// maxLimitText bounds the work that hostile text can cause, and is far above any real list.
	maxLimitText = 4096

	// quotedText is how much of a text that is too long its error shows.
	quotedText = 32

	// monthExample is how errors show a monthly limit.
	monthExample = `"1000/month calendar UTC from 15"`
)

// ParseLimits reads limits as people write them, in any letter case:
//
//	10/s, 500/min            a list, split by commas, semicolons, lines or "and"
//	100 requests per 2 minutes
//	1,000/day   1.5k/h   2M/day   100/1h30m
//	60 RPM      10 QPS
//	0.5/s                    a fraction is spaced evenly: 1/2s
//	1000/day fixed           sets Fixed
//	1000/day calendar UTC    sets Calendar: a zone's name, Local, UTC-8 or UTC+05:30
//	1M/month calendar UTC    sets Per to Month; add "from 15" for a BillingDay
//	unlimited
//	{"m":100,"i":"1m"}       or any other JSON that [Limits] accepts
//
// It refuses what could be misread: years, and months that have no calendar;
// "1.000", which is one or a thousand; and "30k TPM", because a Limit has no
// unit and would meter requests. Write "30k/min" and use policy.InUnit for that.
// Empty text, and text over 4096 bytes, are errors too.
//
// Since case does not matter, "100/M" is 100 a minute. A month is "mo" or "month".
func ParseLimits(text string) ([]Limit, error) {
	if err := checkTextSize(text); err != nil {
		return nil, err
	}
	plain := strings.TrimSpace(strings.Map(plainRune, text))
	var limits Limits
	if strings.IndexAny(plain, `{["`) == 0 {
		if err := limits.UnmarshalJSON([]byte(plain)); err != nil {
			return nil, err
		}
	} else {
		for _, item := range splitLimits(plain) {
			l, err := parseLimit(item)
			if err != nil && item != plain {
				err = fmt.Errorf("at %q: %w", item, err)
			}
			if err != nil {
				return nil, badLimit(text, err)
			}
			limits = append(limits, l)
		}
	}
	if len(limits) == 0 {
		return nil, badLimit(text, errors.New(`it is empty: write a limit such as "10/s", or "unlimited"`))
	}
	return limits, nil
}

func badLimit(text string, cause error) error {
	return fmt.Errorf("quota: invalid limit %q: %w", text, cause)
}

func checkTextSize[T string | []byte](text T) error {
	if len(text) > maxLimitText {
		return badLimit(string(text[:quotedText])+"...", fmt.Errorf("it is %d bytes long, and the most is %d", len(text), maxLimitText))
	}
	return nil
}

// plainRune undoes what pasting from a web page does to text.
func plainRune(r rune) rune {
	switch {
	case r == '\n':
		return r
	case unicode.IsSpace(r):
		return ' '
	case unicode.Is(unicode.Cf, r): // invisible, such as a zero-width space
		return -1
	case r >= '！' && r <= '～': // the full-width forms of ASCII
		return r - '！' + '!'
	}
	return r
}

var listSeparator = regexp.MustCompile(`(?i)[,;\n]|\band\b`)

// splitLimits returns the items of a list, each with its spaces tidied.
func splitLimits(text string) []string {
	var items []string
	start := 0
	endOfText := []int{len(text), len(text)}
	for _, separator := range append(listSeparator.FindAllStringIndex(text, -1), endOfText) {
		item := text[start:separator[0]]
		if groupsDigits(item, text[separator[0]:]) {
			continue
		}
		item = tidySpaces(item)
		if item != "" {
			items = append(items, item)
		}
		start = separator[1]
	}
	return items
}

// groupsDigits reports whether the separator that begins rest is the comma of a number, as in
// "1,000/day". A limit never ends in a digit unless it has a calendar, as in "UTC+05:30,10/s".
func groupsDigits(item, rest string) bool {
	afterComma, isComma := strings.CutPrefix(rest, ",")
	if !isComma || item == "" || afterComma == "" {
		return false
	}
	betweenDigits := isDigit(item[len(item)-1]) && isDigit(afterComma[0])
	return betweenDigits && !strings.Contains(strings.ToLower(item), "calendar")
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func tidySpaces(text string) string { return strings.Join(strings.Fields(text), " ") }

var (
	// windowKind splits "10/s calendar window UTC" into the limit, the kind, the zone and any further words.
	windowKind = regexp.MustCompile(`(?i)^(.*?) (rolling|sliding|fixed|calendar)(?: window)?(?: (\S+))?(?: (.+))?$`)

	// calendarPeriod matches the words of "per calendar month", which are read as "per month calendar".
	calendarPeriod = regexp.MustCompile(`(?i)\b(calendar) (day|week|month)\b`)

	// billingPart matches "from 15", "on the 15th" and "starting on the 15th of each month", and gives the date.
	billingPart = regexp.MustCompile(`(?i)(?:^| )(?:from|on|(?:starting|resets|resetting)(?: on| from)?|billing day)(?: the)?(?: day)? (\S+?)(?:st|nd|rd|th)?` +
		`(?: day)?(?: of (?:the|each|every) month)?\.?( |$)`)

	// countPart splits "1.5k calls/h" into the digits, the scale and the rest.
	countPart = regexp.MustCompile(`^([-+]?[\d.](?:[\d.,_' ]*\d)?) ?(?:(k|m|thousand|million)\b)? ?(.*)$`)

	// These are the three ways to write the rest: "calls per hour", "rph" and "calls hourly".
	// Each gives what is counted, and the period.
	perPart    = regexp.MustCompile(`^([a-z ]*?) ?(?:/|\b(?:per|every|each|in|an?) ) ?(.*)$`)
	shortRate  = regexp.MustCompile(`^([rqt])p([smhd])$`)
	adverbRate = regexp.MustCompile(`^([a-z ]*?) ?(hourly|daily|weekly|monthly|yearly)$`)

	// requestNoun matches the words for a request, and no word at all.
	requestNoun = regexp.MustCompile(`^(?:api )?(?:|r|q|x|(?:req|request|call|job|op|operation|hit|time|message|msg)s?|query|queries)$`)

	errLimitShape = errors.New(`want a count and a period, such as "10/s" or "5000 per hour"`)
)

// parseLimit reads one item of a list.
func parseLimit(item string) (Limit, error) {
	billingDay, item, err := cutBillingDay(item)
	if err != nil {
		return Limit{}, err
	}
	l, item, err := cutWindowKind(item)
	if err != nil {
		return Limit{}, err
	}
	l, err = parseCountAndPeriod(l, item)
	switch {
	case billingDay != 0 && (item == "" || err == nil && l.Per != Month):
		return Limit{}, errors.New(`a billing day goes right after a monthly limit, as in ` + monthExample)
	case err != nil:
		return Limit{}, err
	case billingDay > 1: // The 1st stays zero, so that the limit equals one that names no day.
		l.BillingDay = billingDay
	}
	return l, l.Validate()
}

// parseCountAndPeriod reads text such as "10 requests per minute" into l, which has the kind of window.
func parseCountAndPeriod(l Limit, text string) (Limit, error) {
	lower := strings.ToLower(text)
	if lower == "unlimited" || lower == "no limit" {
		return Unlimited, nil
	}
	m := countPart.FindStringSubmatch(lower)
	if m == nil {
		return Limit{}, errLimitShape
	}
	digits, scale, rest := m[1], m[2], m[3]
	count, err := parseCount(digits, scale)
	if err != nil {
		return Limit{}, err
	}
	l.Per, err = parseRate(rest)
	if err != nil {
		return Limit{}, err
	}
	if l.Per == Month && l.Calendar == nil {
		return Limit{}, fmt.Errorf(`months vary in length: write %q with the server's time zone, and add "from 15" `+
			`if its months begin on the 15th; for any other window, give the period in days, such as "31 days"`, text+" calendar UTC")
	}
	if !count.IsInt() {
		if l.Fixed || l.Calendar != nil {
			return Limit{}, errors.New("a fixed or calendar window needs a whole count")
		}
		// A fraction becomes one in a longer or shorter period, such as 1/2s for 0.5/s. Scaling both
		// up to whole numbers instead would turn 16.67/s into a burst of 1667.
		l.Count = 1
		l.Per, err = ceilDuration(count.Quo(big.NewRat(int64(l.Per), 1), count))
		return l, err
	}
	if !count.Num().IsInt64() {
		return Limit{}, errors.New("the count is too large")
	}
	l.Count = count.Num().Int64()
	return l, nil
}

// cutBillingDay reads a part such as "from 15". It returns the date, or 0 if there is no such
// part, and the rest of the item.
func cutBillingDay(item string) (date int, rest string, err error) {
	m := billingPart.FindStringSubmatch(item)
	if m == nil {
		return 0, item, nil
	}
	part, number, spaceAfter := m[0], m[1], m[2]
	date, err = strconv.Atoi(number)
	if err != nil || date < 1 || date > lastBillingDay {
		return 0, "", fmt.Errorf(`%q names no billing day: write "from 1" to "from 31", which is the last day of every month`, strings.TrimSpace(part))
	}
	return date, strings.TrimSpace(strings.Replace(item, part, spaceAfter, 1)), nil
}

// cutWindowKind reads an ending such as "fixed" or "calendar UTC". It returns a Limit with
// only that set, and the text before it.
func cutWindowKind(item string) (l Limit, before string, err error) {
	m := windowKind.FindStringSubmatch(calendarPeriod.ReplaceAllString(item, "$2 $1"))
	if m == nil {
		return l, item, nil
	}
	before, kind, zone, further := m[1], m[2], m[3], m[4]
	switch {
	case further != "" && strings.EqualFold(kind, "calendar"):
		err = fmt.Errorf("unexpected %q after the time zone %q", further, zone)
	case strings.EqualFold(kind, "calendar"):
		l.Calendar, err = parseZone(zone)
	case zone != "":
		err = fmt.Errorf("unexpected %q after %q", zone, kind)
	default:
		l.Fixed = strings.EqualFold(kind, "fixed")
	}
	return l, before, err
}

// parseRate reads what follows the count, and returns the period.
func parseRate(text string) (time.Duration, error) {
	noun, period, ok := splitRate(text)
	if !ok {
		return 0, errLimitShape
	}
	if !requestNoun.MatchString(noun) {
		return 0, fmt.Errorf(`it counts %[1]q, but a limit has no unit and would meter requests: `+
			`write the count and period alone, as in "30k/min", and wrap the policy in policy.InUnit(%[1]q, ...)`, noun)
	}
	return parsePeriod(period)
}

// splitRate returns the words for what is counted, and those for the period.
func splitRate(text string) (noun, period string, ok bool) {
	if m := shortRate.FindStringSubmatch(text); m != nil {
		// TPS is transactions per second, while TPM and TPD are tokens.
		if m[1] == "t" && m[2] != "s" {
			noun = "tokens"
		}
		return noun, m[2], true
	}
	if m := adverbRate.FindStringSubmatch(text); m != nil {
		if m[2] == "daily" {
			return m[1], "day", true
		}
		return m[1], strings.TrimSuffix(m[2], "ly"), true
	}
	if m := perPart.FindStringSubmatch(text); m != nil {
		return m[1], m[2], true
	}
	return "", "", false
}
