package hdr

import "time"

// concurrentRequests is the unit of a quota that limits requests in flight, and not their rate.
const concurrentRequests = "concurrent-requests"

// builtinDialects is in order of precedence. The summary dialects come last. A summary that
// repeats a more specific quota is then merged into it, and the reading keeps the specific name.
var builtinDialects = []Dialect{
	// A wait in milliseconds is more precise than Retry-After, so it wins.
	{Name: "retry-after-ms", RetryAfter: "Retry-After-Ms, X-Ms-Retry-After-Ms, X-Amz-Retry-After", Millis: true},
	{Name: "retry-after", RetryAfter: "Retry-After"},

	// These say only whether a refusal covers every route.
	{Name: "discord", Scope: "X-RateLimit-Scope", GlobalScopes: []string{"global"}},
	{Name: "discord", Scope: "X-RateLimit-Global", GlobalScopes: []string{"true"}},
	{Name: "riot", Scope: "X-Rate-Limit-Type", GlobalScopes: []string{"application"}},
	{Name: "atlassian", Scope: "RateLimit-Reason", GlobalScopes: []string{
		"jira-quota-global-based", "jira-quota-tenant-based", "confluence-quota-global-based",
	}},

	// The IETF's fields, from draft 7 on.
	{Name: "ratelimit", Header: "RateLimit", quotaPolicy: "RateLimit-Policy", decode: decodeIETF},

	// OpenAI, Azure OpenAI, Groq, DigitalOcean and Kong. The pattern in the third row would
	// match the first two as well. They are spelled out to put them first among the readings,
	// and because exact names are read without allocating.
	{
		Name:  "x-ratelimit/requests",
		Limit: "X-RateLimit-Limit-Requests", Remaining: "X-RateLimit-Remaining-Requests", Reset: "X-RateLimit-Reset-Requests",
	},
	{
		Name: "x-ratelimit/tokens", Unit: "tokens",
		Limit: "X-RateLimit-Limit-Tokens", Remaining: "X-RateLimit-Remaining-Tokens", Reset: "X-RateLimit-Reset-Tokens",
	},
	{Name: "x-ratelimit", Limit: "X-RateLimit-Limit-*", Remaining: "X-RateLimit-Remaining-*", Reset: "X-RateLimit-Reset-*"},
	// Linear.
	counters("X-RateLimit-*", Dialect{Name: "x-ratelimit"}),
	{Name: "linear", Unit: "complexity", Consumed: "X-Complexity"},

	counters("Anthropic-RateLimit-*", Dialect{Name: "anthropic"}),
	counters("Anthropic-Priority-Input-Tokens", Dialect{Name: "anthropic/priority-input-tokens", Unit: "priority-input-tokens"}),
	counters("Anthropic-Priority-Output-Tokens", Dialect{Name: "anthropic/priority-output-tokens", Unit: "priority-output-tokens"}),

	// MarketData.app.
	counters("X-Api-RateLimit", Dialect{Name: "x-api-ratelimit", Unit: "credits", Consumed: "X-Api-RateLimit-Consumed", ZeroMeansNone: true}),

	counters("X-Account-Rate-Limit", Dialect{Name: "x/account"}),
	counters("X-User-Limit-24hour", Dialect{Name: "x/user", Window: day}),
	counters("X-App-Limit-24hour", Dialect{Name: "x/app", Window: day}),

	counters("X-Sentry-Rate-Limit", Dialect{Name: "sentry"}),
	{
		Name: "sentry/concurrent", Unit: concurrentRequests,
		Limit: "X-Sentry-Rate-Limit-ConcurrentLimit", Remaining: "X-Sentry-Rate-Limit-ConcurrentRemaining",
	},

	{Name: "crossref/concurrent", Unit: concurrentRequests, Limit: "X-Concurrency-Limit"},

	{
		Name: "hubspot", Limit: "X-HubSpot-RateLimit-Max", Remaining: "X-HubSpot-RateLimit-Remaining",
		Period: "X-HubSpot-RateLimit-Interval-Milliseconds", Millis: true,
	},
	{Name: "hubspot/daily", Window: day, Limit: "X-HubSpot-RateLimit-Daily", Remaining: "X-HubSpot-RateLimit-Daily-Remaining"},

	{Name: "binance/weight", Unit: "weight", Used: "X-MBX-Used-Weight-*"},
	{Name: "binance/orders", Unit: "orders", Used: "X-MBX-Order-Count-*"},
	{Name: "bybit", Limit: "X-Bapi-Limit", Remaining: "X-Bapi-Limit-Status", Reset: "X-Bapi-Limit-Reset-Timestamp"},
	{Name: "strava/read", Limit: "X-ReadRateLimit-Limit", Used: "X-ReadRateLimit-Usage"},

	{Name: "riot/app", Limit: "X-App-Rate-Limit", Used: "X-App-Rate-Limit-Count", decode: decodeRiot},
	{Name: "riot/method", Limit: "X-Method-Rate-Limit", Used: "X-Method-Rate-Limit-Count", decode: decodeRiot},
	{Name: "shopify", Header: "X-Shopify-Shop-Api-Call-Limit", decode: decodeFractions},
	{Name: "salesforce", Header: "Sforce-Limit-Info", decode: decodeFractions},
	{Name: "zendesk", Header: "Zendesk-RateLimit-*", ResetFormat: Seconds, decode: decodeZendesk},
	{Name: "azure", Header: "X-Ms-RateLimit-Remaining-Resource", decode: decodeAzureResource},
	{Name: "azure", Remaining: "X-Ms-RateLimit-Remaining-*"},

	// IETF drafts 0 to 6, GitLab, Twitch, Docker Hub and Kong.
	{
		Name: "ratelimit", summary: true,
		Limit: "RateLimit-Limit", Remaining: "RateLimit-Remaining", Reset: "RateLimit-Reset, RateLimit-ResetTime",
		Used: "RateLimit-Observed, RateLimit-Usage", Bucket: "RateLimit-Name",
	},
	// GitHub, Discord, Datadog, Reddit, Strava, Envoy and most middleware.
	counters("X-RateLimit", Dialect{
		Name: "x-ratelimit", summary: true, refusalIsFree: true,
		Used: "X-RateLimit-Used, X-RateLimit-Usage", ResetAfter: "X-RateLimit-Reset-After",
		Period: "X-RateLimit-Period, X-RateLimit-Interval", quotaPolicy: "X-RateLimit-Policy", Consumed: "X-RateLimit-Increment",
		Bucket: "X-RateLimit-Resource, X-RateLimit-Bucket, X-RateLimit-Name",
	}),
	// X, Okta, Zendesk, Desk.com and Crossref.
	{
		Name: "x-rate-limit", summary: true,
		Limit: "X-Rate-Limit-Limit, X-Rate-Limit", Remaining: "X-Rate-Limit-Remaining", Reset: "X-Rate-Limit-Reset",
		Period: "X-Rate-Limit-Interval",
	},
}

// counters gives d the usual three headers: prefix followed by -Limit, -Remaining and -Reset.
func counters(prefix string, d Dialect) Dialect {
	d.Limit = prefix + "-Limit"
	d.Remaining = prefix + "-Remaining"
	d.Reset = prefix + "-Reset"
	return d
}

const (
	day  = 24 * time.Hour
	year = 365 * day
)
