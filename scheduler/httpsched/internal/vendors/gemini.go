package vendors

import "regexp"

// gemini has quotas of requests and input for each model: https://ai.google.dev/gemini-api/docs/rate-limits
// Its responses have no counts, and no header that other Google APIs lack, so it is known by its paths.
var gemini = Vendor{
	Name: "gemini",

	OwnPaths:   geminiModel,
	Repeatable: geminiModel,
	Kinds: []Kind{
		{Methods: post, Path: geminiModel, PerModel: true, PromptUnits: []string{"input-tokens"}},
	},
}

var geminiModel = regexp.MustCompile(`/models/([^/:]+):(?:generateContent|streamGenerateContent|embedContent|batchEmbedContents)$`)
