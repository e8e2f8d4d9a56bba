package httpsched_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// slow serves each request in d, unless its context ends first.
func slow(d time.Duration) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return reply(200, "ok"), nil
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

func TestColdSlowCallsMeetTheirTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, slow(50*time.Second))
		r.Timeout = time.Minute
		r.batch(1000, api+"/items/%d")
		assert.Less(t, r.finish(), time.Minute)
	})
}

func TestColdBatchLeavesOnARampWithoutAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, slow(time.Minute))
		r.batch(200, api+"/items/%d")
		time.Sleep(time.Second)
		assert.InDelta(t, 14, len(r.sent("")), 7, "few leave before a refusal could be back")
		time.Sleep(3 * time.Second)
		assert.Len(t, r.sent(""), 200)
		r.finish()
	})
}

func TestColdSlowBatchStopsAtItsFirstQuickRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		perMinute := window{limit: 300, per: time.Minute}
		count := handler(func(_ *http.Request, now time.Duration) (*http.Response, error) { return perMinute.counted(now, 1) })
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := count(req)
			if resp.StatusCode == 200 {
				time.Sleep(8 * time.Second)
			}
			return resp, err
		}))
		r.batch(1200, api+"/items/%d")
		assert.Less(t, r.finish(), 220*time.Second, "188 s is ideal")
		assert.LessOrEqual(t, perMinute.refused, 15)
	})
}

func TestLongPollsDelayNoQuickRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			if strings.HasPrefix(req.URL.Path, "/poll") {
				return slow(10 * time.Minute)(req)
			}
			return slow(latency)(req)
		}))
		r.batch(10, api+"/poll/%d")
		synctest.Wait()
		assert.Less(t, r.timed(api+"/quick"), 1500*time.Millisecond)
		time.Sleep(time.Minute)
		assert.Equal(t, latency, r.timed(api+"/quick"))
		r.finish()
	})
}
