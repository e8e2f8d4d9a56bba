package httpsched

import (
	"errors"
	"net/http"
	"slices"
	"strings"
)

// sender is a base transport that adds one credential. The credential is put in no request that the caller
// can see. It may be in an error, which must go through censor once the transport has read it.
type sender struct {
	base          http.RoundTripper
	header, value string
}

// RoundTrip implements [http.RoundTripper].
func (s *sender) RoundTrip(req *http.Request) (*http.Response, error) {
	sent := *req
	sent.Header = http.Header{s.header: {s.value}}
	for name, values := range req.Header {
		if !sameName(name, s.header) {
			sent.Header[name] = slices.Clip(values)
		}
	}
	resp, err := s.base.RoundTrip(&sent)
	if resp != nil {
		resp.Request = req
	}
	return resp, err
}

// censor takes the credential out of the text of an error, and of every error that it wraps. An error that has it nowhere
// is returned as it is.
func (s *sender) censor(err error) error {
	if err == nil {
		return nil
	}
	secret := s.value[strings.LastIndex(s.value, " ")+1:] // without a scheme
	hasSecret := strings.Contains(err.Error(), secret)
	var causes []error
	for _, cause := range causesOf(err) {
		cause = s.censor(cause)
		_, censored := cause.(*censoredError) //nolint:errorlint // censor has dealt with what it wraps
		hasSecret = hasSecret || censored
		causes = append(causes, cause)
	}
	if !hasSecret {
		return err
	}
	return &censoredError{text: strings.ReplaceAll(err.Error(), secret, "[credential]"), causes: causes, original: &err}
}

// causesOf returns the errors that err wraps directly.
func causesOf(err error) []error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	if cause := errors.Unwrap(err); cause != nil {
		return []error{cause}
	}
	return nil
}

// censoredError stands for an error that has a credential in it. It answers [errors.Is] and the methods of [net.Error] as
// the original does, but never hands that out.
type censoredError struct {
	text     string
	causes   []error // censored too
	original *error  // a pointer, so that %#v prints only an address
}

func (e *censoredError) Error() string        { return e.text }
func (e *censoredError) Unwrap() []error      { return e.causes }
func (e *censoredError) Is(target error) bool { return errors.Is(*e.original, target) }

func (e *censoredError) Timeout() bool {
	var cause interface{ Timeout() bool }
	return errors.As(*e.original, &cause) && cause.Timeout()
}

func (e *censoredError) Temporary() bool {
	var cause interface{ Temporary() bool }
	return errors.As(*e.original, &cause) && cause.Temporary()
}
