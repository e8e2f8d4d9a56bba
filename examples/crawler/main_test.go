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
	assert.Equal(t, len(web), strings.Count(out.String(), "250 pages"), out.String())
	assert.Less(t, web[0].crowds/web[0].pages, mostPerHost/2, "the site with few workers is not flooded")
	assert.GreaterOrEqual(t, web[2].pausedFor, pause)
}
