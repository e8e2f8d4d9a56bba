package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheTableShowsWhatAGateIsFor(t *testing.T) {
	var out strings.Builder
	compare(t, &out, scenarios()[:1], 1)
	assert.Regexp(t, `exactly 50 ms \| 9\d%, 100 ms +\| \d+%, \d+ ms +\| 100%, 50 ms +\| 100%, 1.6 s`, out.String())
}
