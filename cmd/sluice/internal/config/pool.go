package config

import "strings"

// read reads a pool of credentials: where they come from, and how a request carries one.
func (p *Pool) read(n node) {
	mistakesBefore := len(n.file.mistakes)
	p.Header = "Authorization"
	var prefix string
	var secrets []string
	add := func(from node, secret string) {
		_, err := parseHeaderValue(secret)
		from.check(err)
		secrets = append(secrets, secret)
	}
	n.read(fields{
		"header": into(&p.Header, parseHeaderName),
		"prefix": into(&prefix, parseHeaderValue),
		"env": func(list node) {
			for _, item := range list.items() {
				add(item, valueOf(item, readVariable))
			}
		},
		"files": func(list node) {
			for _, item := range list.items() {
				text := valueOf(item, n.file.readBeside)
				for _, secret := range secretsIn(text) {
					add(item, secret)
				}
			}
		},
	})
	for _, secret := range secrets {
		p.Values = append(p.Values, withPrefix(prefix, secret))
	}
	if len(secrets) == 0 && len(n.file.mistakes) == mistakesBefore {
		n.fail("has no credential; give env or files")
	}
}

// secretsIn returns the lines of a file that are neither blank nor comments.
func secretsIn(text string) (secrets []string) {
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		line = strings.TrimSpace(line)
		if line != "" && !strings.HasPrefix(line, "#") {
			secrets = append(secrets, line)
		}
	}
	return secrets
}

// withPrefix puts a word such as "Bearer" before a secret, unless the secret was saved with it.
func withPrefix(prefix, secret string) string {
	word, _, hasSpace := strings.Cut(secret, " ")
	if prefix == "" || hasSpace && strings.EqualFold(word, prefix) {
		return secret
	}
	return prefix + " " + secret
}
