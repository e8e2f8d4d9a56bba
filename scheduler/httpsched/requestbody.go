package httpsched

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
)

const (
	// maxInspected is the most of a request's body that the vendors' rules look at.
	maxInspected = 32 << 20

	// maxBuffered is the longest body that is kept in memory to be sent again.
	maxBuffered = 1 << 20
)

// requestBody is a request's body, over all its attempts.
type requestBody struct {
	next     io.ReadCloser                 // for the next attempt; nil if there is none, or it has been handed on
	reopen   func() (io.ReadCloser, error) // nil if it can be sent only once
	replaced bool                          // next is no longer the request's own Body
	empty    bool
}

func requestBodyOf(req *http.Request) requestBody {
	return requestBody{next: req.Body, reopen: req.GetBody, empty: req.Body == nil || req.Body == http.NoBody}
}

// take hands the body to an attempt, which must close it.
func (b *requestBody) take() io.ReadCloser {
	body := b.next
	b.next = nil
	return body
}

// rewind gets the body afresh for another attempt, and reports whether it could.
func (b *requestBody) rewind() bool {
	if b.empty {
		return true
	}
	if b.reopen == nil {
		return false
	}
	body, err := b.reopen()
	if err != nil {
		return false
	}
	b.next = body
	b.replaced = true
	return true
}

// close closes the body, unless an attempt has taken it.
func (b *requestBody) close() {
	body := b.take()
	if body != nil {
		_ = body.Close()
	}
}

// mayBeJSON reports whether a request has a body that can be read twice, and is not said to be
// of another type.
func (b *requestBody) mayBeJSON(req *http.Request) bool {
	if b.empty || b.reopen == nil || req.Method != http.MethodPost {
		return false
	}
	mediaType := req.Header.Get("Content-Type")
	return mediaType == "" || strings.Contains(strings.ToLower(mediaType), "json")
}

// text returns up to maxInspected bytes of the body, or "" if there is no second copy to read.
// length is the request's ContentLength.
func (b *requestBody) text(length int64) string {
	if b.empty || b.reopen == nil {
		return ""
	}
	body, err := b.reopen()
	if err != nil {
		return ""
	}
	var text strings.Builder
	most := int64(maxInspected)
	if length > 0 {
		most = min(length, most)
		text.Grow(int(most))
	}
	_, _ = io.CopyN(&text, body, most) // an error here will come again in the attempt, which reports it
	_ = body.Close()

	// Some SDKs' GetBody rewinds and returns the very reader that Body has. That reader has now
	// been used up, so the first attempt needs a fresh one too.
	original := b.next
	rewound := b.rewind()
	if rewound {
		_ = original.Close()
	}
	return text.String()
}

// buffer makes a short body repeatable in two cases. AWS's SDKs never set GetBody, since they expect
// to do the retrying themselves. And a pool's request must not be lost to a credential that it did not pick.
func (b *requestBody) buffer(req *http.Request, inPool bool) error {
	short := req.ContentLength > 0 && req.ContentLength <= maxBuffered
	onlyOnce := !b.empty && b.reopen == nil
	if !onlyOnce || !short || !inPool && req.Header.Get("Amz-Sdk-Invocation-Id") == "" {
		return nil
	}
	// One byte more lets the base transport see a body that is longer than it said.
	data, err := io.ReadAll(io.LimitReader(b.next, req.ContentLength+1))
	b.close()
	if err != nil {
		return fmt.Errorf("httpsched: reading the request's body: %w", err)
	}
	b.reopen = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	b.rewind()
	return nil
}
