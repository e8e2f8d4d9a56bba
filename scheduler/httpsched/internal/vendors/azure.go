package vendors

import (
	"regexp"
	"time"
)

// azureOpenAI has a quota for each deployment, and charges the prompt plus the cap on output:
// https://learn.microsoft.com/azure/ai-foundry/openai/how-to/quota#understanding-rate-limits
var azureOpenAI = Vendor{
	Name: "azure openai",

	KnownBy:    [][]string{{"AzureML-Model-Session"}, {"X-Ms-Deployment-Name"}},
	OwnPaths:   azureDeployment,
	Period:     time.Minute,
	Repeatable: openAIRepeatable,
	Kinds: []Kind{
		{Methods: post, Path: openAIUncharged},
		{Methods: post, Path: azureDeployment, PerModel: true, PromptUnits: openAIUnits, OutputUnits: openAIUnits},
		{Methods: post, PerModel: true, PromptUnits: openAIUnits, OutputUnits: openAIUnits}, // the body's model is the deployment
	},
}

var azureDeployment = regexp.MustCompile(`/openai/deployments/([^/]+)/`)
