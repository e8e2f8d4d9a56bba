// Llm summarises reports and embeds the summaries, against a provider on loopback. One queue feeds three API keys of
// different tiers. Each prompt books an estimate and settles to what it used, and the summaries are embedded in batches.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

const (
	reports   = 200
	maxTokens = 400 // in a summary
	maxInputs = 100 // in a request for embeddings
)

// These are the provider's documented limits. Real providers count by the minute.
var (
	tokenLimits = map[string]quota.Limit{ // for completions, by tier
		"starter": {Count: 500, Per: time.Second},
		"team":    {Count: 1500, Per: time.Second},
		"scale":   {Count: 5000, Per: time.Second},
	}
	embeddingLimit = quota.Limit{Count: 5, Per: time.Second} // in requests
)

// keyFor stands for reading a key from the environment.
func keyFor(tier string) string { return "key-for-" + tier }

// pipeline is the two steps that a report goes through.
type pipeline struct {
	api      client
	keys     *scheduler.Pool[string]
	embedder *scheduler.Batcher[string, embedding]
}

func newPipeline(s *scheduler.Scheduler, api client) *pipeline {
	p := &pipeline{api: api, keys: scheduler.NewPool[string](s, "completions")}
	for tier, limit := range tokenLimits {
		p.keys.Add(tier, keyFor(tier), policy.InUnit("tokens", policy.NewWindows(limit)))
	}
	p.embedder = scheduler.NewBatcher(s.Endpoint("embeddings", policy.NewWindows(embeddingLimit)), maxInputs, p.embedBatch)
	return p
}

// retry tries a refused request again. In a pool, it may then go to another key.
var retry = scheduler.Retry(scheduler.RetryPolicy{})

func (p *pipeline) summarise(ctx context.Context, report string) (string, error) {
	prompt := "Summarise " + report
	return scheduler.Do(ctx, p.keys, func(ctx context.Context) (string, error) {
		answer, err := p.api.complete(ctx, p.keys.Chosen(ctx), prompt)
		if err != nil {
			return "", err
		}
		// This provider counts what was used. With one that counts max_tokens, as OpenAI does, keep the estimate.
		return answer.Text, scheduler.Settle(ctx, "tokens", answer.Tokens)
	}, scheduler.CostIn("tokens", tokensIn(prompt)+maxTokens), retry)
}

// embedBatch is given all the summaries that came in while its request waited for the limit.
func (p *pipeline) embedBatch(ctx context.Context, summaries []string) ([]scheduler.Result[embedding], error) {
	embeddings, err := p.api.embed(ctx, keyFor("scale"), summaries)
	results := make([]scheduler.Result[embedding], len(embeddings))
	for i, e := range embeddings {
		results[i].Value = e
	}
	return results, err
}

func (p *pipeline) process(ctx context.Context, report string) (embedding, error) {
	summary, err := p.summarise(ctx, report)
	if err != nil {
		return nil, err
	}
	return p.embedder.Submit(ctx, summary, retry).Await(ctx)
}

func run(ctx context.Context, out io.Writer) (err error) {
	provider := newProvider()
	defer provider.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	began := time.Now()

	s := scheduler.New()
	defer s.Close()
	p := newPipeline(s, client{provider.URL})
	var futures []*scheduler.Future[embedding]
	for i := range reports {
		futures = append(futures, scheduler.Submit(ctx, s, func(ctx context.Context) (embedding, error) {
			return p.process(ctx, fmt.Sprint("report ", i))
		}))
	}

	embedded := 0
	for _, result := range scheduler.AwaitAll(ctx, futures) {
		err = errors.Join(err, result.Err)
		if result.Err == nil {
			embedded++
		}
	}
	fmt.Fprintf(out, "%d of %d reports embedded, with %d 429s, in %.1fs\n", embedded, reports, provider.refused.Load(), time.Since(began).Seconds())
	fmt.Fprintf(out, "%d requests for embeddings\n", provider.embeddingRequests.Load())
	keys, _ := s.Stats().Find("completions")
	for _, key := range keys.Children {
		fmt.Fprintf(out, "%d summaries by the %s key\n", key.Finished, key.Name)
	}
	return err
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
