package main

import (
	"net/http"
	"time"

	"github.com/sluice/sluice/quota"
)

// keyHeader names a run to the limiters, which keep a quota for each.
const keyHeader = "X-Run"

// server is one limiter, as it appears in the results.
type server struct {
	name  string
	start func(*lab, quota.Limit) (upstream, error)

	// silent is set if no answer says how much of the quota is left.
	silent bool

	// capsConcurrency is set if it limits the requests in progress, and not their rate.
	capsConcurrency bool

	// sharers, if set, is how many independent clients divide each batch, on one quota.
	sharers int
}

// limitDescribesClient reports whether the limit is a rate that one client may use in
// full. If it is not, there is nothing true to tell a client that asks for the limit.
func (s *server) limitDescribesClient() bool { return !s.capsConcurrency && s.sharers == 0 }

// upstream is a running limiter.
type upstream struct {
	url     string
	fastest schedule

	// work is how long the server takes over a request that it admits, and slots is how
	// many of one run's it works on at once. Both are zero if it answers straight away.
	work  time.Duration
	slots int

	transport *http.Transport // from the proxies to the server; set by lab.start
}

// workload is a limit for a server, and the size of each batch that is sent to it.
type workload struct {
	limit    quota.Limit
	requests int
}

// serverSet is a group of servers that share a default workload and a rule for targets.
type serverSet struct {
	name     string
	defaults workload
	servers  []server

	// learningTarget is the target of a Sluice client that is told nothing.
	learningTarget func(s *server, requests int) target
}

var sets = []*serverSet{basicSet, extendedSet}

var basicSet = &serverSet{
	name:           "basic",
	defaults:       workload{quota.Limit{Count: 50, Per: 2 * time.Second}, 250},
	learningTarget: basicTarget,
	servers: []server{
		{name: "express legacy", start: express("legacy")},
		{name: "express draft-6", start: express("draft-6")},
		{name: "express draft-7", start: express("draft-7")},
		{name: "express draft-8", start: express("draft-8")},
		{name: "ulule", start: startUlule},
		{name: "sethvargo", start: startSethvargo},
		{name: "httprate", start: startHttprate},
		{name: "throttled", start: startThrottled},
		{name: "nginx", start: startNginxLimitReq, silent: true},
	},
}

var extendedSet = &serverSet{
	name:           "extended",
	defaults:       workload{quota.Limit{Count: 40, Per: 4 * time.Second}, 320},
	learningTarget: extendedTarget,
	servers: []server{
		{name: "fiber sliding", start: startFiber},
		{name: "fastify", start: startFastify},
		{name: "koa", start: startKoa},
		{name: "flask moving", start: startFlask},
		{name: "django", start: startDjango, silent: true},
		{name: "haproxy", start: startHaproxy, silent: true},
		{name: "nginx limit_conn", start: startNginxLimitConn, silent: true, capsConcurrency: true},
		{name: "fastify, four clients", start: startFastify, sharers: 4},
	},
}
