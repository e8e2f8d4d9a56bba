// Package cli has what the subcommands of sluice have in common: their streams, their exit codes, and the reading of
// the flags that they share.
package cli

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/cmd/sluice/internal/credential"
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
		limits, err := ParseLimitText(text)
		if err != nil {
			return nil, fmt.Errorf("--limit: %w", err)
		}
		all = append(all, limits...)
	}
	return all, nil
}

// ParseLimitText is [quota.ParseLimits], with advice on units that suits the command in place of that for Go programs.
func ParseLimitText(text string) ([]quota.Limit, error) {
	limits, err := quota.ParseLimits(text)
	if err != nil && strings.Contains(err.Error(), "policy.InUnit") {
		return nil, fmt.Errorf(`%q has a unit; only the proxy's file takes one, written as "limits: {tokens: 9000/min}"`, text)
	}
	return limits, err
}

// ParseSize reads a number of bytes, such as 8MB.
func ParseSize(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	ambiguous := strings.Contains(text, ",") // 1,5 MB would be read as 15
	if err != nil || ambiguous || n > math.MaxInt/2 {
		return 0, fmt.Errorf("must be a size, such as 512KiB or 8MB, and not %q", text)
	}
	return int64(n), nil
}

// bareScheme matches what a shell leaves of "Bearer $TOKEN" if the variable is not set.
var bareScheme = regexp.MustCompile(`(?i)^(bearer|basic|token|bot)$`)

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
		if credential.SuggestedBy(name) && (value == "" || bareScheme.MatchString(value)) {
			return nil, fmt.Errorf("--header number %d has no value; put all of it in quotes, and check that any variable in it is set", i+1)
		}
		header.Add(name, value)
	}
	return header, nil
}
