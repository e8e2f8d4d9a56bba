package proxy

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAReleasedBufferShowsNothingOfTheNextRequest(t *testing.T) {
	b := buffer{budget: new(budget)}
	require.True(t, b.addPart(chunkSize, chunkSize))
	require.ErrorIs(t, b.fillPart(strings.NewReader("first request")), io.EOF)
	late := b.newReader()
	b.release()

	text, err := io.ReadAll(late)
	assert.Empty(t, text)
	assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
}
