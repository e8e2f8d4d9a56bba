package journal

import (
	"bytes"
	"encoding/json"
	"net/http"
)

// Result is one line of the output.
type Result struct {
	Line      int             `json:"line"`
	ID        json.RawMessage `json:"id,omitempty"`
	CustomID  json.RawMessage `json:"custom_id,omitempty"`
	URL       string          `json:"url"`
	Status    int             `json:"status,omitempty"`
	Error     string          `json:"error,omitempty"`
	Uncertain bool            `json:"uncertain,omitempty"` // it failed, but the server may have acted on it
	Body      string          `json:"body,omitempty"`
	Binary    []byte          `json:"body_base64,omitempty"` // a body that is not UTF-8
}

// Failed reports whether the result is anything but a success.
func (r *Result) Failed() bool { return r.Error != "" || r.Status >= http.StatusBadRequest }

// Encode returns the result as a line of JSON, with its line end.
func (r *Result) Encode() []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false) // so that a search for a URL with an & finds it
	_ = encoder.Encode(r)        // the ids have been checked, and no other field can fail
	return line.Bytes()
}

// decodeResult reports false if text is not a result.
func decodeResult(text []byte) (Result, bool) {
	var r Result
	err := json.Unmarshal(text, &r)
	return r, err == nil && r.Line > 0 && r.URL != "" && (r.Status != 0 || r.Error != "")
}
