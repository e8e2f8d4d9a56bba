package statuspage

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Keys, units and faults can come from strangers, and can hold secrets. Each passes through nameText
// or faultText on its way into a Status.

// These lengths are in characters.
const (
	longestName  = 80
	longestFault = 400

	// longestSearched bounds the work that one huge key can cause. It is far beyond what is shown, so
	// that a secret which begins in that part is still recognized.
	longestSearched = 2000
)

// nameText makes a name or a key fit to show.
func nameText(name string) string {
	if name == "" {
		return `""`
	}
	return shown(name, longestName)
}

// faultText makes a fault fit to show. It keeps the first line, which leaves out the stack of a panic.
func faultText(fault string) string {
	first, _, _ := strings.Cut(fault, "\n")
	return shown(first, longestFault)
}

// shown hides the secrets in text, escapes what is not printable, and shortens the result. A shortened
// text ends with a tag, to tell it from others that begin alike.
func shown(text string, longest int) string {
	searched := fmt.Sprintf("%.*s", longestSearched, text)
	safe := escape(hideSecrets(searched))
	if len(searched) == len(text) && utf8.RuneCountInString(safe) <= longest {
		return safe
	}
	return fmt.Sprintf("%.*s… %s", longest, safe, tag(text))
}

// escape writes control characters, those that change the direction of text, and invalid UTF-8 as Go
// would in a string literal.
func escape(text string) string {
	quoted := strconv.QuoteToGraphic(text)
	return unescapeMarks.Replace(quoted[1 : len(quoted)-1])
}

var unescapeMarks = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// tagKey never leaves the process.
var tagKey = []byte(rand.Text())

// tag returns a few letters that tell a secret from others, and give nothing of it away.
func tag(secret string) string {
	const (
		letters = "BCDFGHJKLMNPQRSTVWXZ" // with no vowels, a tag spells no word
		length  = 5
	)
	mac := hmac.New(sha256.New, tagKey)
	mac.Write([]byte(secret))
	text := mac.Sum(nil)[:length]
	for i, b := range text {
		text[i] = letters[int(b)%len(letters)]
	}
	return string(text)
}
