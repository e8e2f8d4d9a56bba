package quota

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// String returns l in a form that [ParseLimits] reads, such as "100/2min",
// "1000/day calendar America/New_York" or "5000/month calendar UTC from 15".
func (l Limit) String() string {
	if l == Unlimited {
		return "unlimited"
	}
	text := strconv.FormatInt(l.Count, 10) + "/" + formatPeriod(l.Per)
	if l.Fixed {
		text += " fixed"
	}
	if l.Calendar != nil {
		text += " calendar " + formatZone(l.Calendar)
	}
	if l.BillingDay != 0 && l.BillingDay != 1 {
		text += " from " + strconv.Itoa(l.BillingDay)
	}
	return text
}

// formatPeriod writes a period in the longest unit that divides it.
func formatPeriod(per time.Duration) string {
	if per == Month {
		return "month"
	}
	for _, u := range periodUnits {
		switch {
		case per == u.length:
			return u.names[0]
		case per > 0 && per%u.length == 0 && u.length >= day:
			return fmt.Sprintf("%d%ss", per/u.length, u.names[0])
		case per > 0 && per%u.length == 0:
			return fmt.Sprintf("%d%s", per/u.length, u.names[0])
		}
	}
	return per.String()
}

// formatZone writes a zone that never changes as its offset, since the name of
// a time.FixedZone cannot be looked up.
func formatZone(zone *time.Location) string {
	t := time.Unix(0, 0).In(zone)
	start, end := t.ZoneBounds()
	_, offset := t.Zone()
	switch {
	case zone == time.Local:
		return "Local"
	case !start.IsZero() || !end.IsZero():
		return zone.String()
	case offset == 0:
		return "UTC"
	case offset%60 != 0:
		return t.Format(offsetLayoutSeconds)
	}
	return t.Format(offsetLayout)
}

// MarshalText returns [Limit.String]. The zero Limit is empty text, so that it
// can be a flag's default. Any other invalid Limit is an error.
func (l Limit) MarshalText() ([]byte, error) {
	if l == (Limit{}) {
		return nil, nil
	}
	return Limits{l}.MarshalText()
}

// UnmarshalText reads exactly one limit, as [ParseLimits] does. On an error it
// leaves l unchanged.
func (l *Limit) UnmarshalText(text []byte) error {
	limits, err := ParseLimits(string(text))
	if err != nil {
		return err
	}
	if len(limits) != 1 {
		return badLimit(string(text), fmt.Errorf("it holds %d limits where one is wanted (quota.Limits takes several)", len(limits)))
	}
	*l = limits[0]
	return nil
}

// MarshalJSON writes l as a string, and the zero Limit as null.
func (l Limit) MarshalJSON() ([]byte, error) {
	text, err := l.MarshalText()
	if err != nil {
		return nil, err
	}
	if len(text) == 0 {
		return []byte("null"), nil
	}
	return json.Marshal(string(text))
}

// UnmarshalJSON reads a string such as "100/min", or the compact object
// {"m":100,"i":"1m"}. Null changes nothing.
func (l *Limit) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return l.UnmarshalText(data)
}

// Limits is a list of limits that can be a flag (see [flag.TextVar]) or a field
// of a configuration file.
type Limits []Limit

// String returns the limits in a form that [ParseLimits] reads.
func (ls Limits) String() string {
	texts := make([]string, len(ls))
	for i, l := range ls {
		texts[i] = l.String()
	}
	return strings.Join(texts, ", ")
}

func (ls Limits) validate() error {
	for _, l := range ls {
		if err := l.Validate(); err != nil {
			return badLimit(l.String(), err)
		}
	}
	return nil
}

// MarshalText returns [Limits.String], or an error if a limit is invalid.
func (ls Limits) MarshalText() ([]byte, error) {
	if err := ls.validate(); err != nil {
		return nil, err
	}
	return []byte(ls.String()), nil
}

// UnmarshalText replaces ls with what [ParseLimits] reads. On an error it leaves
// ls unchanged.
func (ls *Limits) UnmarshalText(text []byte) error {
	limits, err := ParseLimits(string(text))
	if err == nil {
		*ls = limits
	}
	return err
}

// MarshalJSON writes an array of strings.
func (ls Limits) MarshalJSON() ([]byte, error) {
	if err := ls.validate(); err != nil {
		return nil, err
	}
	return json.Marshal([]Limit(ls))
}

// UnmarshalJSON reads a string such as "10/s, 500/min", the compact object
// {"m":100,"i":"1m"}, or an array of those. Null changes nothing.
func (ls *Limits) UnmarshalJSON(data []byte) error {
	if err := checkTextSize(data); err != nil {
		return err
	}
	data = bytes.TrimSpace(data)
	if string(data) == "null" {
		return nil
	}
	items := []json.RawMessage{data}
	if bytes.HasPrefix(data, []byte("[")) {
		items = nil
		if err := json.Unmarshal(data, &items); err != nil {
			return badLimit(string(data), err)
		}
	}
	all := Limits{}
	for _, item := range items {
		limits, err := parseJSONItem(item)
		if err != nil {
			return err
		}
		all = append(all, limits...)
	}
	*ls = all
	return nil
}

// parseJSONItem reads a JSON string of limits, or one compact object.
func parseJSONItem(item []byte) ([]Limit, error) {
	if bytes.HasPrefix(item, []byte("{")) {
		l, err := parseCompact(item)
		if err != nil {
			return nil, badLimit(string(item), err)
		}
		return []Limit{l}, nil
	}
	var text *string
	if json.Unmarshal(item, &text) != nil || text == nil {
		return nil, badLimit(string(item), errors.New(`want a JSON string such as "100/min", or {"m":100,"i":"1m"}`))
	}
	return ParseLimits(*text)
}

// parseCompact reads {"m":100,"i":"1m"}.
func parseCompact(data []byte) (Limit, error) {
	var object struct {
		Count  json.Number `json:"m"`
		Period string      `json:"i"`
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&object)
	// A Decoder stops at the end of the object, so it is Valid that notices any text after it.
	if err != nil || !json.Valid(data) || object.Count == "" || object.Period == "" {
		return Limit{}, errors.New(`want a number "m" and a string "i" and nothing else, as in {"m":100,"i":"1m"}`)
	}
	return parseLimit(string(object.Count) + "/" + tidySpaces(object.Period))
}
