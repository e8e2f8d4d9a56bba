package scheduler_test

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func ExampleKeyed_Rebuild() {
	s := scheduler.New()
	defer s.Close()
	perDay := map[string]int64{"acme": 2}
	tenants := s.PerKey("tenant", func(name string) (policy.Policy, error) {
		return policy.NewWindows(quota.Limit{Count: perDay[name], Per: 24 * time.Hour}), nil
	})
	call := func() bool {
		_, err := scheduler.Do(context.Background(), tenants.For("acme"),
			func(context.Context) (int, error) { return 0, nil }, scheduler.MaxWait(time.Second))
		return err == nil
	}
	fmt.Println(call(), call(), call())

	perDay["acme"] = 3
	if err := tenants.Rebuild("acme"); err != nil {
		fmt.Println(err)
	}
	fmt.Println(call(), call())
	// Output:
	// true true false
	// true false
}
