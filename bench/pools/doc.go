// Package pools compares scheduler.Pool with dealing jobs out to keys in turn.
//
//	go test ./bench/pools -v
//	go test ./bench/pools -run '^$' -bench .
//
// The first command runs on virtual time. 6,000 prompts of 50 to 4,000 tokens take a second each, and go to three keys whose
// limits in tokens are as 1 to 3 to 10. The ideal is the time in which the sum of the limits admits them.
//
// The second command measures CPU time for each job, under limits that never bind. The peer is pond with a limiter from
// x/time/rate for each key, of which it takes the one with the most tokens.
package pools
