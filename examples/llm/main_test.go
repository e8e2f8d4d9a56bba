package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryReportIsEmbeddedAndNoneRefused(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Contains(t, out.String(), "200 of 200 reports embedded, with 0 429s")
	assert.Regexp(t, `(?m)^\d\d? requests for embeddings`, out.String(), "fewer than 100")
	for tier := range tokenLimits {
		assert.Regexp(t, `(?m)^[1-9]\d* summaries by the `+tier, out.String())
	}
}
