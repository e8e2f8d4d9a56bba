package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"
)

// Request is what one line asks for.
type Request struct {
	Line
	Method string
	URL    *url.URL
	Header http.Header // the line's own; may be nil
	Body   string
	IsJSON bool // whether Body was given as JSON, and not as text

	// ID is the line's id or custom_id as it was written, or nil. CustomID is set too if it was a custom_id.
	ID, CustomID json.RawMessage
}

// Parse reads a line, which is a URL or a JSON object. base is for relative URLs, and may be nil.
func Parse(line Line, base *url.URL) (*Request, error) {
	r := &Request{Line: line, Method: http.MethodGet}
	var err error
	switch {
	case line.tooLong:
		err = fmt.Errorf("it is longer than %d MiB", MaxLine>>20)
	case !utf8.ValidString(line.Text) || strings.ContainsRune(line.Text, 0):
		err = errNotUTF8
	case strings.HasPrefix(line.Text, "{"):
		err = r.readObject(base)
	case strings.HasPrefix(line.Text, "["):
		err = errors.New("it begins a JSON array; put one object on each line, as jq -c '.[]' does")
	default:
		r.URL, err = parseURL(line.Text, base)
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

var errNotUTF8 = errors.New("it is not UTF-8; save the input as UTF-8")
