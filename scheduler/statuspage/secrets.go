package statuspage

import (
	"regexp"
	"strings"
)

// This file finds secrets in text that the user chose. A secret gives itself away by where it stands,
// as a URL's password does, or by its look: it is long, and is not made of words. A short password that
// stands alone cannot be told from a name.

// secretPlaces match where secrets stand. The secret is the first group.
var secretPlaces = []*regexp.Regexp{
	regexp.MustCompile(`://(\S+)@`),                       // a URL's user and password
	regexp.MustCompile(`^([^\s:/@]*:[^\s/]\S*)@\S*[:/(]`), // the same with no scheme, as in user:password@host:5432
	regexp.MustCompile(`\?([^\s=]*=\S*)`),                 // a query
	regexp.MustCompile(`://[^\s?#]*[?#]([^\s\[]\S*)`),     // a URL's fragment, or a query with no names
	regexp.MustCompile(` #([0-9a-f]{16})`),                // the HTTP client's hash of a credential
	regexp.MustCompile(`(?i)\bbearer\s+(\S+)`),
	regexp.MustCompile(`\b(?i:basic|token|bot)\s+(\S+[A-Z0-9=]\S*)`), // but not "Basic Plan"
	regexp.MustCompile(`(?i)(?:(?:api|access|private)[-_ ]?key|\bkey|token|secret|passw(?:or)?d|pwd|signature|authorization)"?\s*[=:]\s*([^\s\[].*)`),

	// Vendors mark their keys with prefixes, so that scanners can find them.
	regexp.MustCompile(`\b((?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|RGAPI-|AKIA|ASIA[A-Z0-9]{8}|AIza|eyJ)[\w.+/=-]{8,})`),
}

var (
	// tokenChars matches a run of the characters that tokens, addresses and paths are written in.
	tokenChars = regexp.MustCompile(`[\w.+/=~@%-]+`)

	// address matches a host's name or an e-mail address at the start of such a run.
	address = regexp.MustCompile(`^(?:[\w.+%-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}|/*[a-z0-9_.-]+\.[a-z]{2,12})(?:/|$)`)

	uuid = regexp.MustCompile(`(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b`)

	// A piece is what lies between punctuation. Its segments are its words and numbers: "getUser2" has three.
	pieces   = regexp.MustCompile(`[A-Za-z0-9]+`)
	segments = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+|[0-9]+`)

	unpronounceable = regexp.MustCompile(`(?i)[b-df-hj-np-tv-xz]{6}|q[a-tv-z]`)
	digitThenLetter = regexp.MustCompile(`[0-9][A-Za-z]`)
	onlyHex         = regexp.MustCompile(`^(?:[0-9a-f]+|[0-9A-F]+)$`)
)

const (
	// shortestToken is the length of the shortest API keys in common use.
	shortestToken = 16

	// longestNumber is the length of a 64-bit ID, and longestWords that of any name without punctuation.
	longestNumber = 20
	longestWords  = 40

	// shortestWord is the least mean length of the segments of a name. In random text it is about two.
	shortestWord = 4
)

// hideSecrets replaces each secret in text with its tag.
func hideSecrets(text string) string {
	for _, place := range secretPlaces {
		text = hideGroups(place, text)
	}
	return tokenChars.ReplaceAllStringFunc(text, func(run string) string {
		if len(run) < shortestToken {
			return run
		}
		public := address.FindString(run)
		rest := run[len(public):]
		if !looksRandom(uuid.ReplaceAllString(rest, "")) {
			return run
		}
		return public + hidden(rest) // all of it, since a token can have slashes and dots
	})
}

func hidden(secret string) string { return "[hidden " + tag(secret) + "]" }

// hideGroups hides the first group of each match.
func hideGroups(place *regexp.Regexp, text string) string {
	var result strings.Builder
	done := 0
	for _, match := range place.FindAllStringSubmatchIndex(text, -1) {
		start, end := match[2], match[3]
		result.WriteString(text[done:start] + hidden(text[start:end]))
		done = end
	}
	return result.String() + text[done:]
}

// looksRandom reports whether enough of text to make a token is neither words nor numbers.
func looksRandom(text string) bool {
	jumbled := 0
	for _, piece := range pieces.FindAllString(text, -1) {
		if isJumbled(piece) {
			jumbled += len(piece)
		}
	}
	return jumbled >= shortestToken
}

func isJumbled(piece string) bool {
	switch {
	case strings.Trim(piece, piece[:1]) == "":
		return false // it repeats one character
	case strings.Trim(piece, "0123456789") == "":
		return len(piece) > longestNumber
	case len(piece) > longestWords, unpronounceable.MatchString(piece):
		return true
	case len(piece) >= shortestToken && (digitThenLetter.MatchString(piece) || onlyHex.MatchString(piece)):
		return true
	}
	count := len(segments.FindAllString(piece, -1))
	return count > 2 && len(piece) < shortestWord*count
}
