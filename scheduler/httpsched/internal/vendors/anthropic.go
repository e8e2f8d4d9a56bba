package vendors

import "regexp"

// anthropic has quotas of requests, input and output for each model:
// https://platform.claude.com/docs/en/api/rate-limits
//
// Output is counted as it is written, so max_tokens is only an upper bound. The counts show
// what part of it a request takes.
var anthropic = Vendor{
	Name: "anthropic",

	KnownBy:    [][]string{{"Anthropic-"}},
	Hosts:      []string{"api.anthropic.com"},
	Repeatable: regexp.MustCompile(`/messages(/count_tokens)?$`),
	Kinds: []Kind{
		{Methods: post, Path: regexp.MustCompile(`/count_tokens$`), Quota: "token counting"},
		{Methods: post, PerModel: true, PromptUnits: []string{"input-tokens", "tokens"}, OutputUnits: []string{"output-tokens", "tokens"}},
	},
}
