package httpsched

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/sluice/sluice/policy"
)

// ErrSignatureExpired matches the error of a request that was not sent, or not sent again,
// because its signature would have expired first. Sign it again and repeat it. If the error
// also matches a [*policy.LimitedError], that says when the quota returns.
var ErrSignatureExpired = errors.New("the request's signature expires before its turn comes")

var (
	errNoURL      = errors.New("httpsched: the request has no URL")
	errNoResponse = errors.New("httpsched: the base transport returned neither a response nor an error")
	errPeekLimit  = errors.New("httpsched: an inspector may read only 1 MiB of a body")

	// errGivenUp is the cause with which the requests of a closed bucket fail.
	errGivenUp = errors.New("the server has served no request for too long")
)

// expiredError wraps an error that matches ErrSignatureExpired.
type expiredError struct{ error }

func (e expiredError) Unwrap() error { return e.error }

// RetryableError tells AWS's SDK, if its retries are on, to sign the request again.
func (expiredError) RetryableError() bool { return true }

// timeoutError wraps the reason why a request has run out of time. Like the scheduler's errors
// for that, it matches [context.DeadlineExceeded], and net/http takes it for a timeout.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() []error { return []error{context.DeadlineExceeded, e.error} }
func (timeoutError) Timeout() bool     { return true }

// tooLateError returns the error of a request that the transport itself fails, because it would
// have to wait too long.
func tooLateError(limited *policy.LimitedError) error {
	return timeoutError{fmt.Errorf("cannot start in time: %w", limited)}
}

// redactedError stands for a base transport's error in statistics and logs. It leaves out
// that error's text, which may hold a URL or a credential.
type redactedError struct{ err error }

func (e redactedError) Unwrap() error { return e.err }

func (e redactedError) Error() string {
	if network, ok := errors.AsType[*net.OpError](e.err); ok {
		return "no response: " + network.Error() // this holds only addresses
	}
	return "no response"
}
