//go:build unix

package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/cmd/sluice/internal/cli"
)

func TestAHeaderWithoutQuotesIsNotShown(t *testing.T) {
	for _, args := range [][]string{
		{"run", "-H", "Authorization:", "Bearer", "hunter2"},
		{"run", "-H", "X-Api-Key:", "hunter2"},
		{"run", "urls.txt", "-H", "X-Api-Key:", "hunter2"},
		{"proxy", "-H", "Authorization:", "Bearer", "hunter2", "http://127.0.0.1:1"},
		{"proxy", "-H", "X-Api-Key:", "hunter2"},
	} {
		cmd := command(t, os.Args[0], args...)
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, cli.CannotRun, cmd.ProcessState.ExitCode(), args)
		assert.Contains(t, string(output), "sluice", args)
		assert.NotContains(t, string(output), "hunter2", args)
	}
}
