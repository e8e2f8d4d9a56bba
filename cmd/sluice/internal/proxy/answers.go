package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// errorHeader marks an own answer. Its value is the answer's kind.
const errorHeader = "Sluice-Error"

// kind is a reason for an own answer. docs/command.md lists them.
type kind struct {
	name   string
	status int
}

var (
	badRequest  = kind{"bad-request", http.StatusBadRequest}
	noToken     = kind{"no-token", http.StatusUnauthorized}
	unknownHost = kind{"unknown-host", http.StatusForbidden}
	crossOrigin = kind{"cross-origin", http.StatusForbidden}
	noUpstream  = kind{"no-upstream", http.StatusNotFound}
	badMethod   = kind{"bad-method", http.StatusMethodNotAllowed}
	slowClient  = kind{"slow-client", http.StatusRequestTimeout}
	waitTooLong = kind{"wait-too-long", http.StatusTooManyRequests}
	queueFull   = kind{"queue-full", http.StatusTooManyRequests}
	noResponse  = kind{"no-response", http.StatusBadGateway}
	stopping    = kind{"stopping", http.StatusServiceUnavailable}
)

// answer is an own answer.
type answer struct {
	kind
	message    string
	retryAfter time.Duration // 0 if trying again is unlikely to help
}

func (k kind) saying(format string, args ...any) *answer {
	return &answer{kind: k, message: fmt.Sprintf(format, args...)}
}

// shortestRetry is the least that a Retry-After can ask for, since it is in whole seconds.
const shortestRetry = time.Second

func (a *answer) retryIn(wait time.Duration) *answer {
	a.retryAfter = max(wait, shortestRetry)
	return a
}

func (a *answer) retrySoon() *answer { return a.retryIn(shortestRetry) }

// write sends the answer. Its body has the shape of the LLM vendors' errors, so that their SDKs show the message.
func (a *answer) write(w http.ResponseWriter) {
	w.Header().Set(errorHeader, a.name)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if a.retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatFloat(math.Ceil(a.retryAfter.Seconds()), 'f', 0, 64))
	}
	w.WriteHeader(a.status)
	body := map[string]map[string]string{"error": {"type": a.name, "message": "sluice: " + a.message}}
	_ = json.NewEncoder(w).Encode(body) // it fails only if the client has gone
}

// unknownWait is the longest Retry-After for a request that ran out of time behind others, when no policy named a time.
// SDKs ignore a longer one.
const unknownWait = time.Minute

// answerTo returns the answer for a request that got an error in place of a response.
func answerTo(err error, maxWait time.Duration) *answer {
	limited, isLimited := errors.AsType[*policy.LimitedError](err)
	switch {
	case errors.Is(err, errSlowClient):
		return slowClient.saying("%v", errSlowClient)
	case errors.Is(err, errBadBody), errors.Is(err, policy.ErrCostTooHigh):
		return badRequest.saying("%v", err)
	case errors.Is(err, policy.ErrNoCost):
		return badRequest.saying("%v; send the header Sluice-Cost: UNIT=NUMBER, or give the upstream or the route a cost. "+
			"If the limit is meant to count requests, its unit must be %s", err, quota.Requests)
	case errors.Is(err, scheduler.ErrClosed):
		return stopping.saying("the proxy is stopping, and the upstream has not served this request").retrySoon()
	case isLimited && limited.Policy == "pause":
		wait := time.Until(limited.Until)
		return waitTooLong.saying("the upstream has refused a request and asked for a wait, of which %v is left", wait.Round(time.Second)).retryIn(wait)
	case isLimited:
		return waitTooLong.saying("%v", err).retryIn(time.Until(limited.Until))
	case errors.Is(err, scheduler.ErrQueueTimeout), errors.Is(err, httpsched.ErrSignatureExpired):
		return waitTooLong.saying("%v", err).retryIn(min(maxWait, unknownWait))
	}
	return noResponse.saying("the upstream gave no response: %v", err)
}
