package httpsched_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// show prints the body of the answer to a GET.
func show(ctx context.Context, client *http.Client, url string) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		log.Fatal(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(resp.StatusCode, string(body))
}

func ExampleNewClient() {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "0.01")
			w.WriteHeader(http.StatusTooManyRequests)
		}
		fmt.Fprint(w, "attempt ", calls.Load())
	}))
	defer server.Close()

	show(context.Background(), httpsched.NewClient(), server.URL)
	// Output: 200 attempt 2
}

func ExampleWithCredentials() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer revoked" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("Authorization"))
	}))
	defer server.Close()

	client := httpsched.NewClient(httpsched.WithCredentials(server.URL, "Authorization", "Bearer revoked", "Bearer east", "Bearer west"))
	for range 3 {
		show(context.Background(), client, server.URL)
	}
	// Output:
	// 200 Bearer east
	// 200 Bearer west
	// 200 Bearer east
}

func ExampleContextWith() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "report") }))
	defer server.Close()

	client := httpsched.NewClient(httpsched.WithLimits(quota.Limit{Count: 10, Per: 24 * time.Hour}))
	ctx := httpsched.ContextWith(context.Background(), scheduler.Priority(1), scheduler.Cost(10))
	show(ctx, client, server.URL)

	// The day's quota is spent, and the wait would pass the maximum wait.
	resp, err := client.Get(server.URL)
	if err == nil {
		resp.Body.Close()
	}
	if limited, ok := errors.AsType[*policy.LimitedError](err); ok {
		fmt.Println("come back in", limited.Wait.Round(time.Hour))
	}
	// Output:
	// 200 report
	// come back in 24h0m0s
}

func ExampleWithInspector() {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			fmt.Fprint(w, `{"errors": ["THROTTLED"]}`)
		} else {
			fmt.Fprint(w, `{"data": 42}`)
		}
	}))
	defer server.Close()

	client := httpsched.NewClient(httpsched.WithInspector(func(resp *http.Response, report *quota.Report) {
		start, _ := io.ReadAll(io.LimitReader(resp.Body, 256))
		if strings.Contains(string(start), "THROTTLED") {
			report.Throttled, report.RetryAfter, report.HasRetryAfter = true, 10*time.Millisecond, true
		}
	}))
	show(context.Background(), client, server.URL)
	// Output: 200 {"data": 42}
}
