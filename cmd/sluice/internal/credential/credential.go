// Package credential has the signs by which both subcommands tell what may be a credential.
package credential

import "regexp"

// CouldBe reports whether text is long enough to be a key or a token. Shorter ones could be guessed, so vendors do not
// issue them.
func CouldBe(text string) bool {
	const shortestKey = 16
	return len(text) >= shortestKey
}

var tellingName = regexp.MustCompile(`(?i)auth|key|token|secret|cookie|appid`)

// SuggestedBy reports whether the name of a header or of a query's parameter suggests that it holds a credential.
func SuggestedBy(name string) bool { return tellingName.MatchString(name) }
