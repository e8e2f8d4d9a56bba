package statuspage

import (
	"regexp"
	"strings"
)

// This file finds secrets in text that the user chose. A secret gives itself away by where it stands,
// as a URL's password does, or by its look: it is long, and is not made of words. A short password that
// stands alone cannot be told from a name.

// secretPositions match where secrets stand. The secret is the first group, which is in capitals in the examples.
var secretPositions = []*regexp.Regexp{
	// A URL's user and password. Without a scheme, "user:alice@example.com" is taken for a label and an
	// e-mail address, unless a port or a path follows, or the middle has more than lower-case letters.
	regexp.MustCompile(`://([^\s/]*:\S*|[^\s/]+)@`),           // https://USER:PASSWORD@host
	regexp.MustCompile(`^([^\s:/@]*:[^\s/]\S*)@\S*[:/(]`),     // USER:PASSWORD@host:5432
	regexp.MustCompile(`^([^\s:/@]*:[a-z.]*[^a-z.@/\s]\S*)@`), // USER:PASSW0RD@host

	// A query, and then a URL's fragment or a query without names.
	regexp.MustCompile(`\?([^\s=]*=\S*)`),             // /path?NAME=VALUE
	regexp.MustCompile(`://[^\s?#]*[?#]([^\s\[]\S*)`), // https://host/#FRAGMENT

	// The HTTP client's hash of a credential.
	regexp.MustCompile(` #([0-9a-f]{16})`), // host #HASH

	// What follows a header's scheme, though not in "Basic Plan".
	regexp.MustCompile(`(?i)\bbearer\s+([^\s\[]\S*)`),                // Bearer TOKEN
	regexp.MustCompile(`\b(?i:basic|token|bot)\s+(\S+[A-Z0-9=]\S*)`), // Basic BASE64

	// All that follows a telling name, as in "password=SECRET" or "api_key: SECRET".
	regexp.MustCompile(`(?i)(?:(?:api|access|private)[-_]?key|\bkey|token|secret|passw(?:or)?d|pwd|signature|authorization)"?\s*[=:]\s*([^\s\[].*)`),
}

var (
	// tokenChars matches a run of the characters that tokens, addresses and paths are written in.
	tokenChars = regexp.MustCompile(`[\w.+/=~@%-]+`)

	// address matches a host's name or an e-mail address at the start of such a run.
	address = regexp.MustCompile(`^(?:[\w.+%-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}|/*@?[a-z0-9_.-]+\.[a-z]{2,12})(?:/|$)`)

	// markedKey matches the prefixes with which vendors mark their keys, so that scanners can find them.
	markedKey = regexp.MustCompile(`\b(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|RGAPI-|A[KS]IA[A-Z0-9]{8}|AIza|eyJ).{8}`)

	uuid = regexp.MustCompile(`(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

	// A piece is what lies between punctuation. Its segments are its words and numbers: "getUser2" has three.
	pieces    = regexp.MustCompile(`[A-Za-z0-9]+`)
	segments  = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+|[0-9]+`)
	plainWord = regexp.MustCompile(`^[A-Z]?[a-z]{3,}$`)
	capital   = regexp.MustCompile(`[A-Z]`)

	// unpronounceable leaves out h, which after another consonant makes one sound with it.
	unpronounceable = regexp.MustCompile(`(?i)[b-dfgj-np-tv-xz]{6}|q[b-df-hjkmnprtvxz]`)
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
	for _, position := range secretPositions {
		text = hideGroups(position, text)
	}
	return tokenChars.ReplaceAllStringFunc(text, func(run string) string {
		public := address.FindString(run)
		rest := run[len(public):]
		if !markedKey.MatchString(rest) && !looksRandom(uuid.ReplaceAllString(rest, "")) {
			return run
		}
		return public + hidden(rest) // all of it, since a token can have slashes and dots
	})
}

func hidden(secret string) string { return "[hidden " + tag(secret) + "]" }

// hideGroups hides the first group of each match.
func hideGroups(position *regexp.Regexp, text string) string {
	var result strings.Builder
	done := 0
	for _, match := range position.FindAllStringSubmatchIndex(text, -1) {
		start, end := match[2], match[3]
		result.WriteString(text[done:start] + hidden(text[start:end]))
		done = end
	}
	return result.String() + text[done:]
}

// looksRandom reports whether text may hold a token. Two things must be so: what is left without its plain words is
// as long as a token, and its jumbled pieces add up to over half of that. They need not add up to all of it, since
// punctuation can cut a token into pieces that are too short to judge.
func looksRandom(text string) bool {
	if len(text) < shortestToken {
		return false
	}
	jumbled, unexplained := 0, len(text)
	for _, piece := range pieces.FindAllString(text, -1) {
		switch {
		case isJumbled(piece):
			jumbled += len(piece)
		case plainWord.MatchString(piece):
			unexplained -= len(piece)
		}
	}
	return unexplained >= shortestToken && 2*jumbled > shortestToken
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
	manyCapitals := 3*len(capital.FindAllString(piece, -1)) > len(piece) // over a third; random text has about half, and a name far fewer
	return count > 2 && (len(piece) < shortestWord*count || manyCapitals)
}
