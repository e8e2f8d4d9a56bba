package scheduler_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func ExamplePool() {
	ctx := context.Background()
	s := scheduler.New()
	defer s.Close()
	perMinute := func(n int64) policy.Policy { return policy.NewWindows(quota.Limit{Count: n, Per: time.Minute}) }

	regions := scheduler.NewPool[string](s, "regions")
	regions.Add("east", "https://east.example", perMinute(3))
	regions.Add("west", "https://west.example", perMinute(1))
	regions.AddFallback("metered", "https://metered.example", 10*time.Second)

	for range 5 {
		fmt.Println(scheduler.Do(ctx, regions, func(ctx context.Context) (string, error) {
			return regions.Chosen(ctx), nil
		}))
	}
	// Output:
	// https://east.example <nil>
	// https://east.example <nil>
	// https://west.example <nil>
	// https://east.example <nil>
	// https://metered.example <nil>
}

func ExampleBatcher() {
	ctx := context.Background()
	s := scheduler.New()
	defer s.Close()
	shout := scheduler.NewBatcher(s, 100, func(_ context.Context, words []string) ([]scheduler.Result[string], error) {
		fmt.Println("one call for", words)
		results := make([]scheduler.Result[string], len(words))
		for i, word := range words {
			results[i].Value = strings.ToUpper(word)
		}
		return results, nil
	})

	s.Pause() // stands for a limit that has no room yet
	first, second := shout.Submit(ctx, "hello"), shout.Submit(ctx, "world")
	s.Resume()
	fmt.Println(first.Await(ctx))
	fmt.Println(second.Await(ctx))
	// Output:
	// one call for [hello world]
	// HELLO <nil>
	// WORLD <nil>
}
