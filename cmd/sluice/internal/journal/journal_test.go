package journal_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
	"github.com/sluice/sluice/cmd/sluice/internal/journal"
	"github.com/sluice/sluice/cmd/sluice/internal/urls"
)

// version1 is the files that version 1 makes of sample. They must always open.
var version1 = map[string]string{
	"out": `{"line":1,"id":"a","url":"http://a","status":200,"body":"<ok>"}` + "\n" +
		`{"line":3,"url":"http://b","status":404,"body_base64":"/w=="}` + "\n" +
		`{"line":4,"url":"http://c","error":"EOF","uncertain":true}` + "\n",
	"out.sluice/run.json": `{"format":"sluice-run","version":1,"first_origin":"http://a"}` + "\n",
	"out.sluice/lines":    "ca978112ca1bbd.\n" + strings.Repeat("\x00", 32) + "2e7d2c03a9507a!\n" + "18ac3e7343f016!\n",
}

const sample = "a\n\nb\nc\nd\n"

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// writeVersion1 returns the path of the output.
func writeVersion1(t *testing.T) string {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "out.sluice"), 0o700))
	for name, text := range version1 {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return filepath.Join(dir, "out")
}

func TestWritesVersion1(t *testing.T) {
	dir := t.TempDir()
	j, err := journal.Open(filepath.Join(dir, "out"))
	require.NoError(t, err)
	require.NoError(t, j.Begin(false))
	require.NoError(t, j.SetFirstOrigin("http://a"))
	require.NoError(t, j.Mark(input.Line{Number: 1, Text: "a"}, false))
	require.NoError(t, j.Mark(input.Line{Number: 4, Text: "c"}, true))
	require.NoError(t, j.Mark(input.Line{Number: 5, Text: "d"}, true))
	for _, r := range []journal.Result{
		{Line: 1, ID: json.RawMessage(`"a"`), URL: "http://a", Status: 200, Body: "<ok>"},
		{Line: 3, URL: "http://b", Status: 404, Binary: []byte{0xff}},
		{Line: 4, URL: "http://c", Error: "EOF", Uncertain: true},
	} {
		_, err := j.Write(r.Encode())
		require.NoError(t, err)
	}
	require.NoError(t, j.Close())
	for name, want := range version1 {
		assert.Equal(t, want, read(t, filepath.Join(dir, name)), name)
	}
}

func TestReadsVersion1(t *testing.T) {
	path := writeVersion1(t)
	j, err := journal.Open(path)
	require.NoError(t, err)
	defer j.Close()

	var statuses []journal.Status
	for line, err := range j.Check(input.Lines(strings.NewReader(sample))) {
		require.NoError(t, err)
		statuses = append(statuses, j.Status(line.Number))
	}
	assert.Equal(t, []journal.Status{journal.Succeeded, journal.Unfinished, journal.Uncertain, journal.Abandoned}, statuses)
	assert.Equal(t, 5, j.LastSettled())
	assert.Equal(t, urls.Origin("http://a"), j.FirstOrigin())

	require.NoError(t, j.Begin(false))
	results := strings.SplitAfter(version1["out"], "\n")
	assert.Equal(t, results[0]+results[2], read(t, path), "only the failure is removed")
}

func TestRefusesAnotherVersion(t *testing.T) {
	for text, want := range map[string]string{`{"format":"sluice-run","version":2}`: "later version", `{"form`: "is damaged"} {
		path := writeVersion1(t)
		require.NoError(t, os.WriteFile(path+".sluice/run.json", []byte(text), 0o600))
		_, err := journal.Open(path)
		assert.ErrorContains(t, err, want)
	}
}

func TestALinkLeadsToTheSameJournal(t *testing.T) {
	path := writeVersion1(t)
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(path, link); err != nil {
		t.Skip(err)
	}
	j, err := journal.Open(link)
	require.NoError(t, err)
	defer j.Close()
	_, err = journal.Open(path)
	require.ErrorContains(t, err, "in use")

	require.NoError(t, j.Begin(true))
	assert.Equal(t, 1, strings.Count(read(t, path), "\n"), "the file is rewritten, and not the link")
}
