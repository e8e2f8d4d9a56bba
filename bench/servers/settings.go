package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/bench/internal/measure"
)

// settings is what the command line chose.
type settings struct {
	*measure.Flags
	sets               []*serverSet
	override           workload // a zero field leaves each set its default
	overlap            int
	minDelay, maxDelay time.Duration
	nginxStatus        int
	eachRun            bool
}

// newSettings returns the defaults, with the flags that change them.
func newSettings() *settings {
	s := &settings{Flags: measure.NewFlags("servers", "nginx/Sluice, no options", 10), sets: sets}
	s.Func("set", "measure only the servers of this `set`: basic or extended", s.parseSet)
	s.Func("limit", fmt.Sprintf("the servers' `limit` (default %v for the basic set, %v for the extended)",
		basicSet.defaults.limit, extendedSet.defaults.limit), s.parseLimit)
	s.Func("requests", fmt.Sprintf("the `number` of requests in a run (default %d for the basic set, %d for the extended)",
		basicSet.defaults.requests, extendedSet.defaults.requests), s.parseRequests)
	s.IntVar(&s.overlap, "overlap", 40, "runs at once")
	s.DurationVar(&s.minDelay, "min-delay", 5*time.Millisecond, "the shortest delay each way")
	s.DurationVar(&s.maxDelay, "max-delay", 80*time.Millisecond, "the longest delay each way")
	s.IntVar(&s.nginxStatus, "nginx-status", http.StatusTooManyRequests, "the status of the refusals of nginx's limit_req: 429, or its own default of 503")
	s.BoolVar(&s.eachRun, "v", false, "also print every run")
	return s
}

func (s *settings) parseSet(name string) error {
	i := slices.IndexFunc(sets, func(set *serverSet) bool { return set.name == name })
	if i < 0 {
		return errors.New("give basic or extended")
	}
	s.sets = sets[i : i+1]
	return nil
}

func (s *settings) parseLimit(text string) error {
	limit := &s.override.limit
	err := limit.UnmarshalText([]byte(text))
	if err != nil {
		return err
	}
	if limit.Fixed || limit.Calendar != nil || limit.Count < 1 || limit.Count > 100_000 || limit.Per%time.Millisecond != 0 {
		return errors.New("give a plain count, up to 100,000, per whole milliseconds")
	}
	return nil
}

func (s *settings) parseRequests(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return errors.New("give a whole number, at least 1")
	}
	s.override.requests = n
	return nil
}

func (s *settings) validate() error {
	switch {
	case s.overlap < 1:
		return errors.New("-overlap must be at least 1")
	case s.minDelay < 0 || s.maxDelay < s.minDelay:
		return errors.New("-min-delay must be from 0 to -max-delay")
	case !refusal(s.nginxStatus):
		return errors.New("-nginx-status must be 429 or 503")
	}
	return nil
}

// chosenPairings returns the rows that -set and -run select, with no server started yet.
func (s *settings) chosenPairings() []*pairing {
	var pairings []*pairing
	for _, set := range s.sets {
		load := workload{cmp.Or(s.override.limit, set.defaults.limit), cmp.Or(s.override.requests, set.defaults.requests)}
		for i := range set.servers {
			for j := range clients {
				p := &pairing{workload: load, set: set, server: &set.servers[i], client: &clients[j], runs: make([]outcome, s.Rounds)}
				makesSense := p.client.toldNothing || p.server.limitDescribesClient()
				if makesSense && s.Rows.MatchString(p.name()) {
					pairings = append(pairings, p)
				}
			}
		}
	}
	return pairings
}
