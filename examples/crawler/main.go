// Crawler follows links across three sites on loopback. Each host gets as many requests
// at once as it can serve without slowing down. A host that asks for a pause holds up no other.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

const (
	mostPerHost = 32 // for hosts that are not yours, use policy.NewGate(1, time.Second) instead
	maxPage     = 1 << 20
)

func main() {
	if err := run(context.Background(), os.Stdout, newWeb()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, web web) error {
	defer web.close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	// At most 64 pages at once. A request that waits for its host takes no slot.
	s := scheduler.New(scheduler.WithPolicies(policy.NewGate(64, 0)))
	defer s.Close()
	c := &crawler{client: httpsched.NewClient(
		httpsched.WithScheduler(s),
		httpsched.WithPolicyPerKey(func(string) (policy.Policy, error) { return policy.NewAdaptiveGate(mostPerHost), nil }),
		httpsched.WithAttemptTimeout(10*time.Second),
	)}
	err := c.crawl(ctx, web[0].URL+"/0")
	for _, site := range web {
		fmt.Fprintln(out, site)
	}
	return err
}

type crawler struct {
	client *http.Client
	seen   sync.Map
}

// crawl fetches a page, and then all that it leads to.
func (c *crawler) crawl(ctx context.Context, url string) error {
	if _, again := c.seen.LoadOrStore(url, true); again {
		return nil
	}
	page, err := c.fetch(ctx, url)
	if err != nil {
		return err
	}
	links := link.FindAllSubmatch(page, -1)
	errs := make([]error, len(links))
	var group sync.WaitGroup
	for i, match := range links {
		group.Go(func() { errs[i] = c.crawl(ctx, string(match[1])) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// link will do for these sites. A real crawler parses HTML, and reads robots.txt.
var link = regexp.MustCompile(`href="([^"]+)"`)

func (c *crawler) fetch(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: %s", url, resp.Status)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxPage))
}
