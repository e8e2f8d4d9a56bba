package input_test

import (
	"fmt"
	"io"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/input"
)

func mustParseURL(t *testing.T, text string) *url.URL {
	u, err := input.ParseURL(text)
	require.NoError(t, err)
	return u
}

func TestObjects(t *testing.T) {
	for text, want := range map[string]string{
		`{"url":"http://a"}`: `GET map[] "" false `,
		`{" URL ":" http://a ","Method":" delete","id":1e3}`:       `DELETE map[] "" false 1e3`,
		`{"url":"http://a","json":"x","body":null,"headers":null}`: `POST map[] "\"x\"" true `,
		`{"url":"http://a","body":"a\n\ufffd` + "\uFFFD" + `"}`:    `POST map[] "a\n` + "\uFFFD\uFFFD" + `" false `,
		`{"url":"http://a","body":""}`:                             `GET map[] "" false `,
		`{"url":"http://a","body":[1],"method":"get"}`:             `GET map[] "[1]" true `,
		`{"url":"http://a","headers":{"a":1,"b":["x","y"]}}`:       `GET map[A:[1] B:[x y]] "" false `,
	} {
		r, err := input.Parse(input.Line{Text: text}, nil)
		require.NoError(t, err, text)
		assert.Equal(t, want, fmt.Sprintf("%s %v %q %v %s", r.Method, r.Header, r.Body, r.IsJSON, string(r.ID)), text)
		assert.Equal(t, "http://a", r.URL.String())
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		`{"url":"http://a"};`:                    "not valid JSON at byte 19",
		`{`:                                      "put one whole object on each line",
		`[{"url":"http://a"}]`:                   "JSON array",
		`{}`:                                     `needs a "url"`,
		`{"url":7}`:                              `needs a "url"`,
		`{"url":"/v1/a"}`:                        "give --base-url",
		`{"url":"//b/a"}`:                        "does not begin with http",
		`{"url":"http://a","data":1}`:            `unknown key "data"`,
		`{"url":"http://a","URL":"http://b"}`:    `"url" twice`,
		`{"url":"http://a","json":1,"body":"1"}`: `both "json" and "body"`,
		`{"url":"http://a","id":1,"custom_id":"1"}`: `both "id" and "custom_id"`,
		`{"url":"http://a","id":{}}`:                "string or a number",
		`{"url":"http://a","body":1}`:               `"body" must be`,
		`{"url":"http://a","method":"GET /"}`:       `"method" must be`,
		`{"url":"http://a","method":1}`:             `"method" must be`,
		`{"url":"http://a","headers":["A: b"]}`:     `"headers" must be an object`,
		`{"url":"http://a","headers":{"A":{}}}`:     `header "A" must be a string`,
		`{"url":"http://a","body":"` + "\xe9\"}":    "not UTF-8",
		"h\x00t\x00t\x00p\x00":                      "not UTF-8",
	} {
		_, err := input.Parse(input.Line{Text: text}, nil)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestBaseURLs(t *testing.T) {
	for _, test := range [][3]string{
		{"http://a", "/v1/chat", "http://a/v1/chat"},
		{"http://a/", "/v1/chat", "http://a/v1/chat"},
		{"http://a/v1", "/v1/chat", "http://a/v1/chat"},
		{"http://a/v1/", "/chat", "http://a/v1/chat"},
		{"http://a/openai/v1", "/v1/chat", "http://a/openai/v1/chat"},
		{"http://a/api/v1", "/api/v1/chat", "http://a/api/v1/chat"},
		{"http://a/v1", "/v10/a%2Fb", "http://a/v1/v10/a%2Fb"},
		{"http://a/d?version=1", "/chat?n=2", "http://a/d/chat?version=1&n=2"},
		{"http://a/v1", "http://b/c", "http://b/c"},
	} {
		r, err := input.Parse(input.Line{Text: test[1]}, mustParseURL(t, test[0]))
		require.NoError(t, err)
		assert.Equal(t, test[2], r.URL.String())
	}
}

func TestRedacted(t *testing.T) {
	for text, want := range map[string]string{
		"http://ann:pw@a/?key=colour&q=a+b":       "http://ann:xxxxx@a/?key=colour&q=a+b",
		"http://token:@a":                         "http://xxxxx@a",
		"http://0123456789abcdef:x@a":             "http://xxxxx@a",
		"http://a?API-Key=1&key=0123456789abcdef": "http://a?API-Key=xxxxx&key=xxxxx",
	} {
		assert.Equal(t, want, input.Redacted(mustParseURL(t, text)))
	}
}

func TestReadingGoesOnAfterALineThatIsTooLong(t *testing.T) {
	var got []string
	long := strings.NewReader(strings.Repeat("x", input.MaxLine+1))
	for line, err := range input.Lines(io.MultiReader(long, strings.NewReader("\r\nhttp://a"))) {
		require.NoError(t, err)
		_, err = input.Parse(line, nil)
		got = append(got, fmt.Sprint(line.Number, " ", err))
	}
	assert.Equal(t, []string{"1 it is longer than 32 MiB", "2 <nil>"}, got)
}
