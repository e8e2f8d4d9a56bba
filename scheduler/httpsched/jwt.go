package httpsched

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
)

// jwtCache remembers whom JSON Web Tokens are for, since decoding one takes longer than all
// the rest of a request. It is safe for concurrent use.
type jwtCache struct {
	subjects *lru.Cache[uint64, string] // by the token's hash, so that no token is kept
}

func newJWTCache() jwtCache {
	subjects, _ := lru.New[uint64, string](cacheSize) // it fails only for a size of 0
	return jwtCache{subjects}
}

// subjectOf is decodeSubject with a cache.
func (c jwtCache) subjectOf(token string) string {
	key := fastHash(token)
	subject, known := c.subjects.Get(key)
	if !known {
		subject = decodeSubject(token)
		c.subjects.Add(key, subject)
	}
	return subject
}

// decodeSubject returns a token's issuer and subject, or "" if it has no subject. It does not
// verify the token, which is the server's business.
func decodeSubject(token string) string {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	var fields struct{ Iss, Sub json.RawMessage }
	if err != nil || json.Unmarshal(payload, &fields) != nil {
		return ""
	}
	if sub := string(fields.Sub); sub == "" || sub == `""` || sub == "null" {
		return ""
	}
	return string(fields.Iss) + string(fields.Sub)
}
