package vendors

import (
	"net/http"
	"regexp"
	"time"

	"github.com/sluice/sluice/quota"
)

// gitHub has the secondary limits of
// https://docs.github.com/rest/using-the-rest-api/rate-limits-for-the-rest-api#about-secondary-rate-limits
var gitHub = Vendor{
	Name: "github",

	// The request id alone is not enough. Pages and raw files have it too, and so does an
	// Enterprise Server whose limits are off.
	KnownBy:    [][]string{{"X-GitHub-Request-Id", "X-RateLimit-"}},
	Hosts:      []string{"api.github.com"},
	FreeStatus: http.StatusNotModified,
	Kinds: []Kind{
		{Methods: post, Path: gitHubGraphQL, Mutation: regexp.MustCompile(`\b(create|add)[A-Z]\w*\s*\(`),
			Quota: "graphql", CostVaries: true, Points: 5, Limits: gitHubGraphQLCreation},
		{Methods: post, Path: gitHubGraphQL, Mutation: regexp.MustCompile(`mutation`),
			Quota: "graphql", CostVaries: true, Points: 5, Limits: gitHubGraphQLLimits},
		{Methods: post, Path: gitHubGraphQL, Quota: "graphql", CostVaries: true, Points: 1, Limits: gitHubGraphQLLimits},

		{Path: atGitHubRoot(`search/code`), Quota: "code_search", Points: 1, Limits: gitHubSearch, SetAsideIn: gitHubOtherPoints},
		{Path: atGitHubRoot(`search/(commits|issues|labels|repositories|topics|users)`),
			Quota: "search", Points: 1, Limits: gitHubSearch, SetAsideIn: gitHubOtherPoints},

		{Path: atGitHubRoot(`rate_limit`), Quota: "rate_limit", IgnoreCounts: true, Points: 1, Limits: gitHubREST},
		{Methods: []string{http.MethodGet, http.MethodHead, http.MethodOptions}, Points: 1, Limits: gitHubREST},

		// GitHub does not say what creates content. Here a new file does, and so does every POST
		// except those for tokens, Markdown, Actions, checks, statuses, blobs and trees.
		{Methods: []string{http.MethodPut}, Path: regexp.MustCompile(`/contents/`), Points: 5, Limits: gitHubCreation},
		{Path: regexp.MustCompile(`/(access_tokens|markdown(/raw)?|dispatches|check-runs|check-suites|statuses/\w+|git/(blobs|trees))$`),
			Points: 5, Limits: gitHubREST},
		{Path: regexp.MustCompile(`/(repos/[^/]+|orgs|enterprises)/[^/]+/actions/`), Points: 5, Limits: gitHubREST},
		{Methods: post, Points: 5, Limits: gitHubCreation},
		{Points: 5, Limits: gitHubREST},
	},
}

// atGitHubRoot matches a whole path of the REST API. One segment of a proxy's may come before it,
// and so may Enterprise Server's /api/v3.
func atGitHubRoot(path string) *regexp.Regexp {
	return regexp.MustCompile(`^(/[^/]+)?(/api/v3)?/` + path + `/?$`)
}

var (
	gitHubGraphQL = regexp.MustCompile(`/graphql/?$`)

	// The limit is 100. The rest is for responses whose headers have come, and whose bodies have not.
	gitHubConcurrency = &Limit{Name: "github concurrency", Concurrent: 90}

	// GitHub counts these for each "endpoint", which it does not define, so they are kept for all together.
	gitHubRESTPoints    = &Limit{Name: "github rest points", Unit: PointsUnit, Windows: []quota.Limit{{Count: 900, Per: time.Minute}}}
	gitHubGraphQLPoints = &Limit{Name: "github graphql points", Unit: PointsUnit, Windows: []quota.Limit{{Count: 2000, Per: time.Minute}}}

	// This keeps some of the REST points for searches. Without it, a batch of other requests would
	// spend each minute's points at once, before the searches' own quota had reset.
	gitHubOtherPoints = &Limit{Name: "github points outside search", Unit: PointsUnit, Windows: gitHubRESTPoints.Windows, SetAside: 30}

	gitHubContent = &Limit{
		Name: "github content", Unit: quota.Requests,
		Windows: []quota.Limit{{Count: 80, Per: time.Minute}, {Count: 500, Per: time.Hour}},
	}

	gitHubSearch          = []*Limit{gitHubConcurrency, gitHubRESTPoints}
	gitHubREST            = []*Limit{gitHubConcurrency, gitHubRESTPoints, gitHubOtherPoints}
	gitHubCreation        = []*Limit{gitHubConcurrency, gitHubRESTPoints, gitHubOtherPoints, gitHubContent}
	gitHubGraphQLLimits   = []*Limit{gitHubConcurrency, gitHubGraphQLPoints}
	gitHubGraphQLCreation = []*Limit{gitHubConcurrency, gitHubGraphQLPoints, gitHubContent}
)
