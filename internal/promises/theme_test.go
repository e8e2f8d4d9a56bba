package promises_test

import (
	"slices"
	"time"
)

// A theme steers scripts towards one part of the library. Scripts that drew evenly from
// everything would seldom line up the several steps that a subtle fault needs.
//
// Each list holds the choices to draw from. Repeating a choice makes it more likely.
type theme struct {
	name     string
	calls    []call
	steps    []stepKind
	policies []policyKind
	contexts []contextKind
	scale    scale

	// sideBySide asks for a scheduler with no policies, and one for each place right under it.
	sideBySide bool

	pools       bool // whether to add a pool or two to the places
	tenants     bool // whether jobs have tenants and weights
	months      bool // whether every Windows has a calendar month
	keyRarity   int  // one in so many places is a set of keys; 0 for the usual share
	tokenRarity int  // one in so many policies meters tokens; 0 for the usual share

	places        []int // how many, counting the scheduler
	runningLimits []int // 0 for the default
	queueLimits   []int // 0 for the default

	// situations are what a full run must have met, so that no check passes for want of
	// anything to judge. The checker counts them.
	situations []string
}

// A scale holds the figures that decide how many jobs are under way at once.
type scale struct {
	sizes   []int64         // of buckets and windows
	costs   []int64         // that jobs state
	actuals []int64         // that they settle at
	takes   []time.Duration // how long attempts take, in milliseconds
}

var (
	// At the small scale a few jobs fill a limit.
	smallScale = scale{
		sizes: []int64{3, 2, 4, 6, 1, 3}, costs: []int64{1, 2, 0, 3, 2}, actuals: []int64{0, 1, 2, 3, 8},
		takes: []time.Duration{0, 500, 100, 1000, 250, 3000},
	}
	// At the parents' scale jobs run for long enough to be given children.
	parentScale = scale{
		sizes: smallScale.sizes, costs: smallScale.costs, actuals: smallScale.actuals,
		takes: []time.Duration{1000, 3000, 500, 250, 0},
	}
	// At the large scale, as with an LLM's tokens, dozens of long jobs can be refunded.
	largeScale = scale{
		sizes: []int64{40, 20, 80, 10}, costs: []int64{3, 5, 2, 8, 1}, actuals: []int64{0, 1, 0, 2, 9},
		takes: []time.Duration{60_000, 10_000, 3000, 60_000, 500},
	}
)

func times[T any](n int, choices ...T) []T { return slices.Repeat(choices, n) }

var (
	jobCalls     = append(times(7, submitCall), doCall)
	limiterCalls = []call{limiterReserveCall, waitCall, limiterReserveCall, tryReserveCall, allowCall, consumeCall}

	commonSteps = slices.Concat(
		times(16, submitStep), times(5, sleepStep), times(3, settleStep),
		times(2, observeStep, setStep, cancelStep, resumeStep),
		[]stepKind{endCtxStep, pauseStep, abortStep},
	)
	reservationSteps = slices.Concat(commonSteps, times(2, sentStep, sentStep, unsentStep))
	memberSteps      = []stepKind{addStep, addStep, removeStep, statsStep}

	allPolicies = []policyKind{windowsKind, gateKind, dripKind, rateKind}
	allContexts = []contextKind{noContext, ownContext, sharedContext, childContext}

	anyTree         = []int{3, 4, 5, 2, 6, 1}
	smallTree       = []int{1, 2, 3}
	noLimit         = []int{0}
	occasionalLimit = append(times(12, 0), 1, 2, 3, 4)
)

var themes = []*theme{
	{
		name: "jobs", calls: jobCalls, steps: commonSteps, policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: anyTree, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{
			"started after a wait", "order in a queue", "order among siblings", "settled", "child", "retried",
			"attempt succeeds", "attempt fails", "attempt panics", "attempt exits", "attempt interrupted",
			"cancelled", "deadline", "queue timeout", "hopeless", "backoff past the deadline", "not retried",
			"no cost", "cost too high", "closed", "drained", "drain cut short",
		},
	},
	{
		// Frequent sleeps leave keys idle for long enough to be dropped.
		name: "idle keys", calls: jobCalls, steps: append(times(4, submitStep, sleepStep), observeStep),
		policies: append(times(2, windowsKind), allPolicies...), contexts: []contextKind{noContext},
		scale: smallScale, places: anyTree, runningLimits: noLimit, queueLimits: noLimit,
	},
	{
		name: "limiters", calls: append(times(2, limiterCalls...), times(4, submitCall)...),
		steps: commonSteps, policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: smallTree, runningLimits: noLimit, queueLimits: noLimit,
		situations: []string{
			"Limiter.Allow started", "Limiter.Consume started", "Limiter.TryReserve started",
			"Limiter.Wait started after a wait", "Limiter.Reserve started after a wait",
			"refused by a limit", "refused behind a waiter", "time left in a refusal", "needs release", "Allow panics",
			"order in a queue", "settled", "cancelled", "deadline", "hopeless", "no cost", "cost too high",
			"value shared by a Limiter and the scheduler",
		},
	},
	{
		name: "reservations", calls: []call{reserveCall, reserveCall, submitCall},
		steps: reservationSteps, policies: append(times(2, windowsKind), allPolicies...), contexts: allContexts,
		scale: smallScale, places: anyTree, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{
			"Reserve started after a wait", "Reserve retried", "sent", "unsent", "settled",
			"order in a queue", "order among siblings", "cancelled", "deadline", "queue timeout", "hopeless", "closed",
		},
	},
	{
		name: "reservations inside jobs", calls: []call{submitCall, innerCall, innerCall, submitCall, innerCall, reserveCall},
		steps: reservationSteps, policies: append(times(2, windowsKind), allPolicies...), contexts: allContexts,
		scale: parentScale, places: anyTree, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{
			"first reservation paid for by its job", "later reservation charged again",
			"Reserve inside a job started after a wait",
		},
	},
	{
		name: "bounds", calls: append(times(2, jobCalls...), reserveCall),
		steps: commonSteps, policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: smallTree, runningLimits: []int{0, 1, 2, 3}, queueLimits: []int{2, 1, 3, 5},
		situations: []string{
			"waited for room", "order in the wait for room", "queue full", "queue full inside a job",
			"held by the running limit",
		},
	},
	{
		name: "refunds", calls: append(times(6, submitCall), reserveCall, limiterReserveCall),
		steps:    slices.Concat(times(8, submitStep, sleepStep), times(5, settleStep), []stepKind{setStep}),
		policies: []policyKind{rateKind, dripKind}, contexts: []contextKind{noContext}, scale: largeScale,
		places: []int{1, 2}, runningLimits: noLimit, queueLimits: noLimit,
		situations: []string{"whole refund", "refund that partly spilled", "started after a wait"},
	},
	{
		name: "awaited children", calls: append(times(4, submitCall), doCall, doCall, mapCall),
		steps:    slices.Concat(commonSteps, times(8, awaitStep, submitStep)),
		policies: append(times(5, gateKind), allPolicies...), contexts: append(times(4, childContext), allContexts...),
		scale: parentScale, places: []int{1, 3, 4, 2, 5}, runningLimits: []int{0, 0, 0, 1, 2, 3}, queueLimits: noLimit,
		situations: []string{
			"loan", "loan after a cooldown", "loan from an ancestor", "loan under the running limit",
			"wait complete", "wait cut short", "borrower outlasts the wait", "withdrawn by its parent",
		},
	},
	{
		name: "deadlocks", calls: []call{submitCall, submitCall, doCall, mapCall},
		steps:    slices.Concat(times(12, submitStep), times(3, awaitStep), []stepKind{sleepStep, cancelStep, setStep}),
		policies: []policyKind{gateKind}, contexts: []contextKind{childContext, noContext, childContext},
		scale: parentScale, sideBySide: true, places: []int{3, 4}, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{"deadlock", "loan from an ancestor"},
	},
	{
		name: "months", calls: slices.Concat(jobCalls, []call{reserveCall, limiterReserveCall}), months: true,
		steps: reservationSteps, policies: append(times(2, windowsKind), allPolicies...), contexts: allContexts,
		scale: smallScale, places: smallTree, runningLimits: noLimit, queueLimits: noLimit,
		situations: []string{"started after a wait", "hopeless", "settled"},
	},
	{
		name: "rebuilt keys", calls: append(times(2, reserveCall, itemCall), jobCalls...), keyRarity: 1,
		steps: append(times(8, rebuildStep), reservationSteps...), policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: []int{2, 3}, runningLimits: noLimit, queueLimits: noLimit,
		situations: []string{"key rebuilt while jobs wait", "key rebuilt while jobs run"},
	},
	{
		name: "pools", calls: append(times(2, reserveCall), jobCalls...), pools: true, tokenRarity: 4,
		steps: slices.Concat(reservationSteps, memberSteps), policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: smallTree, runningLimits: occasionalLimit, queueLimits: occasionalLimit,
		situations: []string{
			"Submit started on a member", "Reserve started on a member", "started beside a paused member",
			"started on a fallback", "fallback took a job ahead of time", "hopeless on every member",
			"passed a job that its member could never take", "member added while jobs wait", "member removed while jobs wait",
		},
	},
	{
		name: "batchers", calls: append(times(5, itemCall), submitCall), tokenRarity: 2,
		steps: append(times(8, submitStep), append(commonSteps, statsStep)...), policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: smallTree, runningLimits: occasionalLimit, queueLimits: occasionalLimit,
		situations: []string{
			"full batch", "batch cut short by a limit", "item left a running batch", "all left a batch",
			"attempt falls short", "Batcher.Submit retried",
		},
	},
	{
		name: "batchers on pools", calls: append(times(3, itemCall), submitCall), pools: true, tokenRarity: 3,
		steps: slices.Concat(commonSteps, memberSteps), policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: []int{1, 2}, runningLimits: occasionalLimit, queueLimits: occasionalLimit,
		situations: []string{"batch started on a member", "started on a fallback"},
	},
	{
		name: "awaited members and items", calls: []call{submitCall, itemCall, submitCall, doCall, itemCall}, pools: true,
		steps:    slices.Concat(commonSteps, memberSteps, times(8, awaitStep, submitStep)),
		policies: append(times(8, gateKind), allPolicies...), contexts: append(times(4, childContext), allContexts...),
		scale: parentScale, places: smallTree, runningLimits: []int{0, 0, 0, 1, 2, 3}, queueLimits: noLimit,
		situations: []string{"loan at a member", "loan from a batch", "loan to a batch"},
	},
	{
		name: "tenants", calls: append(times(3, reserveCall), jobCalls...), tenants: true, keyRarity: 2,
		steps:    append(times(2, rebuildStep, statsStep), reservationSteps...),
		policies: append(times(2, windowsKind), allPolicies...), contexts: allContexts,
		scale: smallScale, places: anyTree, runningLimits: occasionalLimit, queueLimits: occasionalLimit,
		situations: []string{"started after a wait", "order in a queue", "settled", "retried", "hopeless"},
	},
	{
		name: "tenants of pools", calls: append(times(2, reserveCall, itemCall), jobCalls...), tenants: true, pools: true, tokenRarity: 4,
		steps: slices.Concat(reservationSteps, memberSteps), policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: smallTree, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{"Submit started on a member", "started on a fallback", "hopeless on every member"},
	},
	{
		name: "awaited tenants", calls: append(times(4, submitCall), doCall, doCall, mapCall), tenants: true, pools: true,
		steps:    slices.Concat(commonSteps, times(8, awaitStep, submitStep)),
		policies: append(times(5, gateKind), allPolicies...), contexts: append(times(4, childContext), allContexts...),
		scale: parentScale, places: smallTree, runningLimits: []int{0, 0, 0, 1, 2, 3}, queueLimits: noLimit,
		situations: []string{"loan", "loan at a member"},
	},
	{
		name: "everything", calls: slices.Concat(jobCalls, times(3, reserveCall), limiterCalls, []call{mapCall}),
		steps: append(times(4, awaitStep), reservationSteps...), policies: allPolicies, contexts: allContexts,
		scale: smallScale, places: anyTree, runningLimits: occasionalLimit, queueLimits: occasionalLimit,
	},
}
