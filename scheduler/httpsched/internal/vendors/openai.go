package vendors

import (
	"regexp"
	"time"
)

// openAI has a quota for each model: https://developers.openai.com/api/docs/guides/rate-limits
// Groq and others that send the same counts of tokens have one too.
//
// OpenAI says that it charges the larger of the prompt and the cap on output, where Azure charges
// their sum. The sum is safe for both, and the counts correct it.
var openAI = Vendor{
	Name: "openai",

	KnownBy:    [][]string{{"OpenAI-"}, {"X-RateLimit-Remaining-Tokens"}},
	Hosts:      []string{"api.openai.com"},
	Period:     time.Minute,
	Repeatable: openAIRepeatable,
	Kinds: []Kind{
		{Methods: post, Path: openAIUncharged},
		{Methods: post, PerModel: true, PromptUnits: openAIUnits, OutputUnits: openAIUnits},
	},
}

var (
	openAIUnits = []string{"tokens", "project-tokens"}

	openAIRepeatable = regexp.MustCompile(`/(completions|responses|embeddings)$`)

	// openAIUncharged matches the calls that name a model but do not run it now.
	openAIUncharged = regexp.MustCompile(`/(input_tokens|assistants|fine_tuning/jobs)$`)
)
