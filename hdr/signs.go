package hdr

import (
	"slices"
	"time"
)

// builtinSigns is in order of precedence. The signs of a request that can never succeed come
// first, because they resemble ordinary refusals. Guesses from an error's wording come last,
// after everything that vendors document.
var builtinSigns = slices.Concat(hopelessSigns, []Sign{
	{
		// Without this sign, such a 403 would count as a refusal whenever a quota is empty.
		Name: "403 that is not to be retried", Statuses: []int{403}, Meaning: Hopeless,
		Clues: []Clue{{Header: shouldRetry, Matches: "^false$"}, {Header: "Retry-After, Retry-After-Ms", Absent: true}},
	},
	{Name: "told not to retry", Clues: []Clue{{Header: shouldRetry, Matches: "^false$"}}, Meaning: DoNotRetry},
}, gitHubSigns, graphQLSigns, googleSigns, awsSigns, otherSigns, []Sign{
	{Name: "told to retry", Clues: []Clue{{Header: shouldRetry, Matches: "^true$"}}, Meaning: Retry},
}, wordingSigns)

const (
	// shouldRetry is the header of OpenAI's and Anthropic's APIs, and Stripe's form of it.
	shouldRetry = "X-Should-Retry, Stripe-Should-Retry"

	// messages and codes are the fields in which APIs put an error's text and its name.
	messages = "message, msg, detail, title, description, error_description, error.message, errors.message"
	codes    = "code, errorCode, error.code, error.type, error.details.error_code, error.errors.reason"

	// reasons is both of those, and the fields that hold an error which is only a string.
	reasons = messages + ", " + codes + ", error, errors"

	// googleRetryDelay is the wait in Google's RetryInfo, such as "37s".
	googleRetryDelay = "error.details.retryDelay"
)

// hopelessSigns look like refusals, but waiting will not help.
var hopelessSigns = []Sign{
	{
		// These are the codes of OpenAI and its imitators, Anthropic, Moonshot and Zhipu (1113).
		Name: "billing", Statuses: []int{403, 429}, Meaning: Rejected,
		Clues: []Clue{{Field: codes, Matches: "insufficient_quota|credit_balance|billing|spend_limit|organization_usage_limit|exceeded_current_quota|^1113$"}},
	},
	{
		// OpenAI and Groq give an oversized request the same code as any refusal, so only the
		// message tells. Gemini says "limit: 0" of a model that the user's plan does not include.
		Name: "larger than the whole limit", Statuses: []int{413, 429}, Meaning: Hopeless,
		Clues: []Clue{{Field: messages, Matches: `request (is )?too large|\blimit: 0\.?([^.\d]|$)`}},
	},
	{
		// When a daily quota is spent, Google reports a rate limit with a delay of a few seconds,
		// after which the quota is still spent. So only a delay of 100 s or more is believed.
		Name: "google daily quota", Statuses: []int{403, 429}, Meaning: Rejected,
		Clues: []Clue{
			{
				Field:   "error.errors.reason, error.details.violations.quotaId, error.details.metadata.quota_limit, error.message",
				Matches: "PerDay|^dailyLimit|and limit '[^']* per day",
			},
			{Field: googleRetryDelay, Matches: `^\d{3}`, Absent: true},
			{Header: "Retry-After", Absent: true},
		},
	},
}

// credentialSigns matter only to a client that has another credential, so only [Parser.Rejects] looks for them.
var credentialSigns = []Sign{
	{
		// Anthropic and OpenAI report these as a bad request. The clue is narrow, because other APIs
		// use a 400 to say that a customer of the caller's has no money.
		Name: "billing in a 400", Statuses: []int{400}, Meaning: Rejected,
		Clues: []Clue{{Field: "error.message, error.code", Matches: "^your credit balance is too low|reached your specified .*usage limits|^billing_hard_limit"}},
	},
	{
		Name: "google invalid key", Statuses: []int{400}, Meaning: Rejected,
		Clues: []Clue{{Field: "error.details.reason", Matches: "^API_KEY_(INVALID|EXPIRED)$"}},
	},
	{
		// Stripe and its like answer 402 when they have tried a payment and it has failed. That is no
		// fault of the credential, and the payment must not be tried with another.
		Name: "payment declined", Statuses: []int{402}, Meaning: Hopeless,
		Clues: []Clue{{Field: codes + ", errors.code", Matches: "card|declin"}},
	},
	{Name: "stripe request failed", Statuses: []int{402}, Meaning: Hopeless, Clues: []Clue{{Header: "Stripe-Version"}}},
	{Name: "unauthorized or unpaid", Statuses: []int{401, 402}, Meaning: Rejected},
}

// noData shows that a GraphQL request did nothing. A request that returned some data may have acted.
var noData = Clue{Field: "data", Absent: true}

// GitHub asks for a minute's rest after a secondary limit, if it names no time.
// https://docs.github.com/rest/using-the-rest-api/rate-limits-for-the-rest-api
var gitHubSigns = []Sign{
	{
		Name: "github secondary limit", Statuses: []int{403, 429}, Meaning: Refused, Scope: EveryRoute, Wait: time.Minute,
		Clues: []Clue{{Field: messages + ", documentation_url", Matches: gitHubSecondary}},
	},
	{
		Name: "github secondary limit in graphql", Statuses: []int{200}, Path: "graphql", Meaning: Refused, Scope: EveryRoute, Wait: time.Minute,
		Clues: []Clue{noData, {Field: "errors.message", Matches: gitHubSecondary}},
	},
	{
		Name: "github content limit", Statuses: []int{422}, Meaning: Refused, Wait: time.Minute,
		Clues: []Clue{{Header: "X-GitHub-Request-Id"}, {Field: "errors.message", Matches: "submitted too quickly"}},
	},
	{
		Name: "github content limit in graphql", Statuses: []int{200}, Path: "graphql", Meaning: Refused, Wait: time.Minute,
		Clues: []Clue{noData, {Field: "errors.message", Matches: "submitted too quickly"}},
	},
	{
		// This message says that access "is limited", so the sign "no permission" does not match it.
		Name: "github app not approved", Statuses: []int{403}, Meaning: Hopeless,
		Clues: []Clue{{Field: "message", Matches: "OAuth App access restrictions"}},
	},
}

const gitHubSecondary = "secondary.rate.limit|abuse detection"

// GraphQL has no standard code for a refusal. These signs match GitHub's two, Shopify's and Linear's.
var graphQLSigns = []Sign{
	{
		Name: "graphql refusal", Statuses: []int{200, 400}, Path: "graphql", Meaning: Refused,
		Clues: []Clue{noData, {Field: "errors.type, errors.code, errors.extensions.code", Matches: "^(rate.?limit(ed|.exceeded)?|throttled|too.many.requests)$"}},
	},
	{
		// This sign applies at any URL. Other 200s can have errors and a Retry-After too, such as the
		// status of a long operation or a batch that failed in part. The last clue rules those out by
		// fields that GraphQL does not allow at the top level.
		Name: "graphql error with a wait", Statuses: []int{200}, Meaning: Refused,
		Clues: []Clue{{Header: "Retry-After"}, noData, {Field: "errors.message"}, {Field: "id, status, state, result, results, items, value", Absent: true}},
	},
}

// The fields under error.details are defined in google/rpc/error_details.proto.
var googleSigns = []Sign{
	{
		Name: "google refusal with a delay", Statuses: []int{403, 429}, Meaning: Refused, WaitField: googleRetryDelay,
		Clues: []Clue{{Field: googleRetryDelay}},
	},
	{
		Name: "google overload with a delay", Statuses: []int{503}, Meaning: Overloaded, WaitField: googleRetryDelay,
		Clues: []Clue{{Field: googleRetryDelay}},
	},
	{
		Name: "google refusal", Statuses: []int{403}, Meaning: Refused,
		Clues: []Clue{{Field: "error.errors.reason, error.details.reason", Matches: "(rate|concurrent|serving)_?limit_?exceeded$"}},
	},
}

// awsThrottling matches the codes that AWS's SDKs take for throttling (aws/retry/standard.go in
// aws-sdk-go-v2). A code may come as "namespace#Code", "Code:url" or "Code;Sender".
const awsThrottling = "(^|#)(Throttling(Exception)?|(Request|EC2)?ThrottledException|RequestThrottled|TooManyRequestsException|" +
	"ProvisionedThroughputExceededException|TransactionInProgressException|(Request|Bandwidth)LimitExceeded|" +
	"LimitExceededException|SlowDown|PriorRequestNotComplete)($|:|;)"

// awsLimit matches a code with two meanings: requests are too fast, or the account already has as
// many tables or streams as it may. Only the message tells which is meant.
const awsLimit = "(^|#)LimitExceededException"

var (
	namesAMaximum = Clue{Field: "message", Matches: "maximum|subscriber limit|shard limit|limit of|quota"}
	namesNoRate   = Clue{Field: "message", Matches: `\brate\b|throttl|concurrent|simultaneous|per second`, Absent: true}
)

var awsSigns = []Sign{
	{
		Name: "aws resource limit", Statuses: []int{400}, Meaning: Hopeless,
		Clues: []Clue{{Field: "__type, Code", Matches: awsLimit}, namesAMaximum, namesNoRate},
	},
	{
		Name: "aws resource limit in a header", Meaning: Hopeless,
		Clues: []Clue{{Header: "X-Amzn-Errortype", Matches: awsLimit}, namesAMaximum, namesNoRate},
	},
	{Name: "aws throttling in a header", Meaning: Refused, Clues: []Clue{{Header: "X-Amzn-Errortype, X-Amzn-Query-Error", Matches: awsThrottling}}},
	{Name: "aws throttling", Statuses: []int{400, 403, 503, 509}, Meaning: Refused, Clues: []Clue{{Field: "__type, Code", Matches: awsThrottling}}},
}

var otherSigns = []Sign{
	// 529 is Anthropic's, and 498 Groq's.
	{Name: "overloaded", Statuses: []int{529}, Meaning: Overloaded},
	{Name: "no spare capacity", Statuses: []int{498}, Meaning: Overloaded, Clues: []Clue{{Field: reasons, Matches: "capacity"}}},
	{
		// OpenAI and Gemini say so in the body of a 503.
		Name: "model overloaded", Statuses: []int{503}, Meaning: Overloaded,
		Clues: []Clue{{Field: "error.message, error.code, error.type", Matches: "overloaded|high demand|slow.down"}},
	},
	{
		Name: "slack refusal", Statuses: []int{200}, Meaning: Refused, WaitField: "retry_after",
		Clues: []Clue{{Header: "X-Slack-Req-Id, X-Slack-Backend, Retry-After"}, {Field: "error", Matches: "^rate_?limited$"}},
	},
	{
		Name: "bybit refusal", Statuses: []int{200}, Meaning: Refused,
		Clues: []Clue{{Header: "X-Bapi-Limit-Status", Matches: "^0$"}, {Field: "retCode", Matches: "^10006$"}},
	},
	{
		// Stripe's object that another request has locked, and a pod that Kubernetes may not evict yet.
		Name: "one object is busy", Statuses: []int{429}, Meaning: Refused, Scope: OneRequest,
		Clues: []Clue{{Field: "error.code, details.causes.reason", Matches: "^(lock_timeout|DisruptionBudget)$"}},
	},
	{
		Name: "discord global limit", Statuses: []int{429}, Meaning: Refused, Scope: EveryRoute, WaitField: "retry_after",
		Clues: []Clue{{Field: "global", Matches: "^true$"}},
	},
	{
		// Discord and Telegram put the wait in the body.
		Name: "wait in the body", Statuses: []int{429}, Meaning: Refused, WaitField: "retry_after, parameters.retry_after",
		Clues: []Clue{{Field: "retry_after, parameters.retry_after"}},
	},
}

// wordingSigns guess from an error's text and headers, for responses that no sign above matches.
var wordingSigns = []Sign{
	{Name: "403 with a wait", Statuses: []int{403}, Meaning: Refused, Clues: []Clue{{Header: "Retry-After"}}},
	{
		Name: "403 that names a rate limit", Statuses: []int{403}, Meaning: Refused,
		Clues: []Clue{{Field: reasons, Matches: "rate.?limit(ed|.?exceeded|.reached)|exceeded .{0,20}rate.?limit|too many requests|too frequent|throttled|slow down"}},
	},
	{
		// Without this sign, such a 403 would count as a refusal whenever a quota is empty. The bare
		// word "Forbidden" only repeats the status, so it does not match, and the counts decide.
		Name: "no permission", Statuses: []int{403}, Meaning: Hopeless,
		Clues: []Clue{
			{Field: reasons, Matches: "permi(ssion|tted)|[a-z].*forbidden|forbidden.*[a-z]|denied|access|authori[sz]|not allowed|" +
				"scope|rights|privilege|suspended|read.only|must (be|have)"},
			{Field: reasons, Matches: "limit|quota|too many|exceed", Absent: true},
		},
	},
	{
		// GitHub's refusals always mention a limit, so a 403 with any other sentence is not one.
		Name: "github 403", Statuses: []int{403}, Meaning: Hopeless,
		Clues: []Clue{{Header: "X-GitHub-Request-Id"}, {Field: "message", Matches: `\w \w`}, {Field: "message", Matches: "limit|quota|abuse", Absent: true}},
	},
	{
		// Discord refuses only with a 429, and counts each 403 towards a ban.
		Name: "discord 403", Statuses: []int{403}, Meaning: Hopeless,
		Clues: []Clue{{Header: "X-RateLimit-Bucket"}, {Header: "X-RateLimit-Reset-After"}},
	},
	{
		Name: "empty balance", Statuses: []int{429}, Meaning: Rejected,
		Clues: []Clue{
			{Header: "Retry-After, Retry-After-Ms", Absent: true},
			{Field: reasons, Matches: "(insufficient|out of|not enough|no).(account |remaining )?(balance|credit|funds)|" +
				"(balance|credits?) (is|are|has been|have been) (too low|insufficient|empty|exhausted|depleted|used up)|" +
				"(spend|spending|billing) (hard )?(cap|limit)|payment required|余额不足"},
			{Field: messages, Matches: "second|minute|hour", Absent: true},
		},
	},
}
