package httpsched

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Key says whose quota a request draws on. Requests with equal keys share one.
type Key struct {
	// Name appears in statistics.
	Name string

	// Secret appears nowhere but as a hash.
	Secret string
}

// requester says whose request this is. It refers to the secrets, so the directory keeps only
// the identity and the label that it yields.
type requester struct {
	Key                       // the user's key, or else just the host's name
	req         *http.Request // where to look for secrets; nil if the user gave the key
	jwtSubjects jwtCache
	partition   string   // see vendors.Kind.Partition
	credential  string   // what identifies a credential of WithCredentials, or ""
	fastID      identity // its identity by fastHash. It is worked out early, to keep that work outside the directory's lock
}

func (t *Transport) requesterOf(req *http.Request, host string) requester {
	c := requester{Key: Key{Name: host}, req: req, jwtSubjects: t.jwtSubjects}
	if t.key != nil {
		c = requester{Key: t.key(req)}
	}
	c.fastID = c.identity(fastHash)
	return c
}

// identity is a requester with nothing secret left in it.
type identity struct {
	name   string
	secret uint64 // a hash of all the secrets, or 0 if there are none
}

func (c requester) identity(hash func(string) uint64) identity {
	id := identity{name: c.Name}
	add := func(secret string) {
		if secret != "" {
			id.secret += hash(secret) // a sum, because the headers come in no fixed order
		}
	}
	add(c.partition)
	add(c.credential)
	if c.req == nil {
		add(c.Secret)
		return id
	}
	for name, values := range c.req.Header {
		switch {
		case len(values) == 0:
		case sameName(name, "Authorization"):
			add(stablePartOf(values[0], c.jwtSubjects))
		case oneOf(name, keyHeaders):
			add(strings.TrimSpace(values[0]))
		}
	}
	for pair := range strings.SplitSeq(c.req.URL.RawQuery, "&") {
		if name, value, _ := strings.Cut(pair, "="); oneOf(name, keyParameters) {
			add(value)
		}
	}
	return id
}

// hashMark comes between a name and a hash in a key of the scheduler.
const hashMark = " #"

// label returns the account's key in the scheduler, such as "api.example.com #1f2e3d4c5b6a7988".
// The hash is left out if there is no secret, unless the name could be mistaken for having one.
func (c requester) label() string {
	id := c.identity(stableHash)
	if id.secret == 0 && !strings.Contains(id.name, hashMark) {
		return id.name
	}
	return fmt.Sprintf("%s%s%016x", id.name, hashMark, id.secret)
}

// nameInLabel returns a label without its hash.
func nameInLabel(label string) string {
	if i := strings.LastIndex(label, hashMark); i >= 0 {
		return label[:i]
	}
	return label
}

// These lists say where credentials are found. Taking two accounts for one only wastes quota,
// but taking one account for many exceeds it. So the lists leave out whatever may vary between
// one account's requests: cookies, signatures, and parameters such as "key" and "token".
var (
	keyHeaders = []string{
		"X-Api-Key", "Api-Key", "Apikey", "X-Goog-Api-Key", "Private-Token", "X-Auth-Token", "X-Riot-Token",
		"X-Shopify-Access-Token", "X-Rapidapi-Key", "Dd-Api-Key", "Ocp-Apim-Subscription-Key",
	}
	keyParameters = []string{"api_key", "apikey", "api-key", "access_token"}

	// A signature differs from one request to the next, so a signed request goes by who signed
	// it. signatureParameters show that there is one, and signerParameters name the signer,
	// most telling first.
	signatureParameters = []string{"Signature", "oauth_signature", "oauth_nonce", "response", "mac"}
	signerParameters    = []string{"Credential", "oauth_token", "oauth_consumer_key", "username", "keyId", "id", "token"}

	// signingSchemes put the signer before a colon, as in "SharedKey account:signature".
	signingSchemes = []string{"SharedKey", "SharedKeyLite", "AWS", "OSS", "HMAC"}
)

// sameName compares two ASCII names, ignoring case. Most differ in length, which is quick to see.
func sameName(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// oneOf reports whether names has name, ignoring case.
func oneOf(name string, names []string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return sameName(name, n) })
}

// stablePartOf returns the part of an Authorization header that is the same in all of one
// account's requests. Where that is in doubt, it returns the whole credential.
func stablePartOf(authorization string, jwtSubjects jwtCache) string {
	scheme, rest, found := strings.Cut(strings.TrimSpace(authorization), " ")
	if !found {
		return scheme
	}
	rest = strings.TrimSpace(rest)
	switch {
	case sameName(scheme, "Bearer") && strings.HasPrefix(rest, "eyJ"): // `{"` in base64, so a JWT
		return cmp.Or(jwtSubjects.subjectOf(rest), rest)
	case sameName(scheme, "Bearer"):
		return rest
	case oneOf(scheme, signingSchemes) && strings.Contains(rest, ":"):
		signer, _, _ := strings.Cut(rest, ":")
		return signer
	case parameter(rest, signatureParameters) != "":
		signer, _, _ := strings.Cut(parameter(rest, signerParameters), "/") // AWS adds the date
		return cmp.Or(signer, rest)
	}
	return rest
}

// parameter returns the value of the first of names in a list such as Digest's, OAuth 1's
// or AWS's, or "".
func parameter(list string, names []string) string {
	for _, wanted := range names {
		for pair := range strings.SplitSeq(list, ",") {
			if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); sameName(name, wanted) {
				return value
			}
		}
	}
	return ""
}

// keyHashOf returns the hash of a POST's "key" parameter, or "" if it has none. See
// vendors.Request.KeyHash.
func keyHashOf(req *http.Request) string {
	if req.Method != http.MethodPost || !strings.Contains(req.URL.RawQuery, "key=") {
		return "" // most requests are spared the parsing
	}
	key := req.URL.Query().Get("key")
	if key == "" {
		return ""
	}
	return fmt.Sprintf("%016x", stableHash(key))
}
