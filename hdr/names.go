package hdr

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// These limits bound the work that one response can cause. Real servers stay far below them.
const (
	maxNameBytes  = 128  // of one header
	maxValueBytes = 4096 // of one header, with its repeated lines joined
	maxHeaders    = 128  // rate headers in one response
	maxReadings   = 32   // quotas in one response, and so entries in one list
)

// minPrefix is how many characters a dialect's header name must have before any "*". A shorter
// prefix would match headers that have nothing to do with rates.
const minPrefix = 3

// headerSpec says what one header name, or one pattern, means.
type headerSpec struct {
	// prefix is the name in lower case. If the name is a pattern, prefix and suffix are the text
	// before and after its "*".
	prefix, suffix []byte
	isPattern      bool

	dialect *Dialect // nil for Date and Age, which belong to no dialect
	role    role

	dialectRank int // the dialect's position in the order of precedence
	nameRank    int // the name's position among those that the dialect lists for the role
}

// nameIndex finds a header's meaning by its name. It is never changed once a Parser has it.
type nameIndex struct {
	// exact holds the names that are not patterns, in lower case.
	exact map[string]knownName

	// patterns holds the patterns in order of precedence.
	patterns []*headerSpec

	// starts holds the start of every name and pattern. It lets an ordinary header, such as
	// Content-Type, be passed over without trying the patterns, which saves a third of the time
	// for a response with twenty headers.
	starts map[string]bool
}

// startOf returns the first characters of a name, which are never a pattern's "*".
func startOf(name string) string { return name[:min(len(name), minPrefix)] }

// knownName is a header name that a dialect uses, or a clue, or both.
type knownName struct {
	spec   *headerSpec // nil if no dialect has exactly this name
	inClue bool
}

// newNameIndex indexes the headers of the given dialects, of the built-in ones after them, and
// of the clues in the built-in signs.
func newNameIndex(own []Dialect) *nameIndex {
	// Date and Age rank before every dialect, because they affect how the others are read.
	index := &nameIndex{
		exact: map[string]knownName{
			"date": {spec: &headerSpec{role: roleDate, dialectRank: -1}},
			"age":  {spec: &headerSpec{role: roleAge, dialectRank: -1}},
		},
	}
	for rank, dialect := range slices.Concat(own, builtinDialects) {
		dialect.GlobalScopes = slices.Clone(dialect.GlobalScopes) // the caller may change its slice later
		for _, spec := range specsOf(&dialect, rank) {
			name := string(spec.prefix)
			if spec.isPattern {
				index.patterns = append(index.patterns, spec)
			} else if index.exact[name].spec == nil {
				index.exact[name] = knownName{spec: spec}
			}
		}
	}
	return index.withClues(builtinSigns)
}

// withClues returns a copy of the index that also knows the headers in the clues of signs.
func (x *nameIndex) withClues(signs []Sign) *nameIndex {
	exact := maps.Clone(x.exact)
	for _, sign := range signs {
		for _, clue := range sign.Clues {
			for _, name := range splitCommas(clue.Header) {
				lower := string(appendLower(nil, name))
				exact[lower] = knownName{spec: exact[lower].spec, inClue: true}
			}
		}
	}
	starts := map[string]bool{}
	for name := range exact {
		starts[startOf(name)] = true
	}
	for _, pattern := range x.patterns {
		starts[startOf(string(pattern.prefix))] = true
	}
	return &nameIndex{exact: exact, patterns: x.patterns, starts: starts}
}

// specsOf returns a spec for each header that a dialect names. It panics if the dialect is invalid.
func specsOf(d *Dialect, rank int) []*headerSpec {
	d.validate()
	var specs []*headerSpec
	for r, names := range d.headers() {
		for nameRank, name := range splitCommas(names) {
			prefix, suffix, isPattern := strings.Cut(name, "*")
			valid := len(prefix) >= minPrefix && !strings.ContainsFunc(prefix+suffix, notInName)
			d.require(valid, fmt.Sprintf(`has the header name %q: want three or more letters, digits or "-_.", and at most one "*" after them`, name))
			specs = append(specs, &headerSpec{
				prefix: appendLower(nil, prefix), suffix: appendLower(nil, suffix), isPattern: isPattern,
				dialect: d, role: role(r), dialectRank: rank, nameRank: nameRank,
			})
		}
	}
	d.require(len(specs) > 0, "names no header")
	return specs
}

func notInName(r rune) bool {
	return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.", r)
}

// appendLower appends name to buffer, with its ASCII letters in lower case. Unlike
// strings.ToLower, it does not allocate if the buffer has room.
func appendLower(buffer []byte, name string) []byte {
	lower := append(buffer, name...)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c - 'A' + 'a'
		}
	}
	return lower
}

// matchPattern returns the first pattern that matches a name in lower case, and the wildcard.
// It returns nil if none does.
func (x *nameIndex) matchPattern(name []byte) (spec *headerSpec, wildcard string) {
	for _, pattern := range x.patterns {
		start, end := len(pattern.prefix), len(name)-len(pattern.suffix)
		if start < end && bytes.HasPrefix(name, pattern.prefix) && bytes.HasSuffix(name, pattern.suffix) {
			return pattern, strings.ToLower(string(name[start:end]))
		}
	}
	return nil, ""
}

// rateHeader is one of a response's headers, together with what its name means.
type rateHeader struct {
	*headerSpec
	wildcard string
	key      string // the name as it is spelled in the response's map
	value    string
}

// byPrecedence orders headers so that those of one group are adjacent. No two headers are
// equal in this order, so the result of a parse never depends on the order of a map.
func byPrecedence(a, b rateHeader) int {
	if a.dialectRank != b.dialectRank {
		return cmp.Compare(a.dialectRank, b.dialectRank)
	}
	if a.wildcard != b.wildcard {
		return strings.Compare(a.wildcard, b.wildcard)
	}
	if a.role != b.role {
		return cmp.Compare(a.role, b.role)
	}
	return cmp.Or(cmp.Compare(a.nameRank, b.nameRank), strings.Compare(a.key, b.key))
}

// scan makes the only pass over a response's headers. It appends the rate headers to headers,
// in order of precedence, and the keys of those that some clue names to clueKeys.
func (x *nameIndex) scan(h http.Header, headers []rateHeader, clueKeys []string) ([]rateHeader, []string) {
	var buffer [maxNameBytes]byte
	for key, lines := range h {
		if !x.starts[string(appendLower(buffer[:0], startOf(key)))] {
			continue
		}
		name := appendLower(buffer[:0], key)
		known := x.exact[string(name)]
		if known.inClue {
			clueKeys = append(clueKeys, key)
		}

		header := rateHeader{headerSpec: known.spec, key: key}
		if header.headerSpec == nil {
			header.headerSpec, header.wildcard = x.matchPattern(name)
		}
		if header.headerSpec == nil || len(key) > maxNameBytes {
			continue
		}
		if header.dialect == nil && len(lines) > 1 {
			lines = lines[:1] // Date and Age are single values, not lists
		}
		header.value = joinLines(lines)
		if header.value != "" {
			headers = append(headers, header)
		}
	}
	slices.SortFunc(headers, byPrecedence)
	return headers[:min(len(headers), maxHeaders)], clueKeys
}
