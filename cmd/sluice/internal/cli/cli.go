// Package cli has what the subcommands of sluice have in common: their streams, their exit codes, and the reading of
// the flags that they share.
package cli

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/quota"
)

// Streams is a process's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Exit codes.
const (
	Succeeded   = 0
	SomeFailed  = 1   // it ran, and some of its work failed
	CannotRun   = 2   // the arguments or a file cannot be used
	Interrupted = 130 // what a shell reports after Ctrl-C
)

// ParseLimits reads every use of --limit.
func ParseLimits(texts []string) (quota.Limits, error) {
	var all quota.Limits
	for _, text := range texts {
		limits, err := quota.ParseLimits(text)
		if err != nil {
			return nil, fmt.Errorf("--limit: %w", err)
		}
		all = append(all, limits...)
	}
	return all, nil
}

// ParseHeaders reads every use of --header. Its errors never quote one, since it may be a credential.
func ParseHeaders(texts []string) (http.Header, error) {
	header := http.Header{}
	for i, text := range texts {
		name, value, hasColon := strings.Cut(text, ":")
		name = strings.TrimSpace(name)
		value = strings.TrimSpace(value)
		if !hasColon || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf(`--header number %d is not one line of the form "Name: value"`, i+1)
		}
		header.Add(name, value)
	}
	return header, nil
}
