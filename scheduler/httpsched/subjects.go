package httpsched

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
)

// subjects remembers whom JSON Web Tokens are for, since decoding one takes longer
// than all the rest of a request.
type subjects struct {
	known *lru.Cache[uint64, string] // by the token's digest
}

func newSubjects() subjects {
	known, _ := lru.New[uint64, string](remembered) // it fails only for a size of 0
	return subjects{known}
}

// of returns a token's issuer and subject, or "" if it has no subject. Nothing is
// verified: that is the server's business.
func (s subjects) of(token string) string {
	key := digest(token)
	subject, known := s.known.Get(key)
	if !known {
		subject = subjectOf(token)
		s.known.Add(key, subject)
	}
	return subject
}

func subjectOf(token string) string {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	var claims struct{ Iss, Sub json.RawMessage }
	if err != nil || json.Unmarshal(payload, &claims) != nil {
		return ""
	}
	if sub := string(claims.Sub); sub == "" || sub == `""` || sub == "null" {
		return ""
	}
	return string(claims.Iss) + string(claims.Sub)
}
