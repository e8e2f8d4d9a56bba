package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/scheduler"
)

// client stands for the provider's SDK.
type client struct{ url string }

type completion struct {
	Text   string `json:"text"`
	Tokens int64  `json:"total_tokens"`
}

type embedding []float64

// tokensIn is the usual rule of thumb.
func tokensIn(text string) int64 { return int64(len(text)+3) / 4 }

func (c client) complete(ctx context.Context, key, prompt string) (completion, error) {
	return post[completion](ctx, c.url+"/completions", key, prompt)
}

func (c client) embed(ctx context.Context, key string, inputs []string) ([]embedding, error) {
	return post[[]embedding](ctx, c.url+"/embeddings", key, inputs)
}

// post must be called inside a job. It tells the scheduler of a refusal, which pauses that job's key or endpoint.
func post[Answer, Question any](ctx context.Context, url, key string, question Question) (answer Answer, err error) {
	body, err := json.Marshal(question)
	if err != nil {
		return answer, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	scheduler.Observe(ctx, hdr.Parse(resp.StatusCode, resp.Header, time.Now()))
	if resp.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("%s: %s", url, resp.Status)
	}
	err = json.NewDecoder(resp.Body).Decode(&answer)
	return answer, err
}
