package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/quota"
)

// provider is a server on loopback, with a bucket of tokens for each key and one of requests for embeddings.
type provider struct {
	*httptest.Server
	tokens     map[string]*rate.Limiter // by Authorization header
	embeddings *rate.Limiter

	refused, embeddingRequests atomic.Int64
}

func newBucket(limit quota.Limit) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(limit.Count)/limit.Per.Seconds()), int(limit.Count))
}

func newProvider() *provider {
	p := &provider{tokens: map[string]*rate.Limiter{}, embeddings: newBucket(embeddingLimit)}
	for tier, limit := range tokenLimits {
		p.tokens["Bearer "+keyFor(tier)] = newBucket(limit)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /completions", p.complete)
	routes.HandleFunc("POST /embeddings", p.embed)
	p.Server = httptest.NewServer(routes)
	return p
}

func (p *provider) complete(w http.ResponseWriter, r *http.Request) {
	bucket := p.tokens[r.Header.Get("Authorization")]
	if bucket == nil {
		http.Error(w, "unknown key", http.StatusUnauthorized)
		return
	}
	var prompt string
	if err := json.NewDecoder(r.Body).Decode(&prompt); err != nil {
		http.Error(w, "want a prompt", http.StatusBadRequest)
		return
	}
	text := strings.Repeat("All is well. ", 25)
	answer := completion{Text: text, Tokens: tokensIn(prompt) + tokensIn(text)}
	if p.admits(w, bucket, answer.Tokens) {
		_ = json.NewEncoder(w).Encode(answer) // the client reports a broken reply
	}
}

func (p *provider) embed(w http.ResponseWriter, r *http.Request) {
	p.embeddingRequests.Add(1)
	var inputs []string
	if err := json.NewDecoder(r.Body).Decode(&inputs); err != nil || len(inputs) > maxInputs {
		http.Error(w, "want a short list of inputs", http.StatusBadRequest)
		return
	}
	embeddings := make([]embedding, len(inputs))
	for i, input := range inputs {
		embeddings[i] = embedding{float64(len(input)), float64(strings.Count(input, " "))}
	}
	if p.admits(w, p.embeddings, 1) {
		_ = json.NewEncoder(w).Encode(embeddings)
	}
}

// admits charges a bucket, or refuses the request.
func (p *provider) admits(w http.ResponseWriter, bucket *rate.Limiter, cost int64) bool {
	if bucket.AllowN(time.Now(), int(cost)) {
		return true
	}
	p.refused.Add(1)
	w.Header().Set("Retry-After", "1")
	http.Error(w, "over the limit", http.StatusTooManyRequests)
	return false
}
