package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryPageIsFetchedOnceAndPolitely(t *testing.T) {
	var out strings.Builder
	web := newWeb()
	require.NoError(t, run(t.Context(), &out, web))
	assert.Equal(t, len(web), strings.Count(out.String(), "150 pages"), out.String())
	for _, site := range web {
		assert.LessOrEqual(t, site.crowds, mostPerHost*site.pages)
	}
	assert.GreaterOrEqual(t, web[2].pausedFor, pause)
}
