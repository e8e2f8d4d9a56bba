package main

import (
	"time"

	"github.com/sluice/sluice/internal/slowserver"
)

// scenario is a world, and how many clients share its work, each with a gate of its own.
type scenario struct {
	name    string
	world   slowserver.World
	clients int
}

func (s scenario) run(newGate func() slowserver.Gate) slowserver.Result {
	gates := make([]slowserver.Gate, s.clients)
	for i := range gates {
		gates[i] = newGate()
	}
	return s.world.Run(gates...)
}

// scenarios returns the rows. Unless its name says otherwise, a server has 32 workers and takes 50 ms.
func scenarios() []scenario {
	const ms, jitter, jobs = time.Millisecond, 0.2, 40_000
	server := func(workers int, mean time.Duration) slowserver.Server {
		return slowserver.Server{Workers: workers, Service: slowserver.Jittered(mean, jitter)}
	}
	steady := func(s slowserver.Server) slowserver.World { return slowserver.World{Server: s, Jobs: jobs} }
	usual := server(32, 50*ms)
	becomes := func(later slowserver.Server) slowserver.World {
		return slowserver.World{Server: usual, Later: &later, Jobs: jobs}
	}
	crowded := usual
	crowded.Others = 16
	erring, dead := usual, usual
	erring.ErrorShare, erring.ErrorTime = 0.5, 50*ms
	dead.DeadShare = 0.3
	routes := slowserver.Mixed(slowserver.Jittered(10*ms, jitter), slowserver.Jittered(500*ms, jitter), 0.1)

	return []scenario{
		{"32 workers, exactly 50 ms", steady(slowserver.Server{Workers: 32, Service: slowserver.Jittered(50*ms, 0)}), 1},
		{"With jitter", steady(usual), 1},
		{"A batch of 2,000", slowserver.World{Server: usual, Jobs: 2000}, 1},
		{"2 workers, 10 s", steady(server(2, 10*time.Second)), 1},
		{"8 workers, 1 ms", steady(server(8, ms)), 1},
		{"500 workers, 200 ms", steady(server(500, 200*ms)), 1},
		{"Falls to 8 workers", becomes(server(8, 50*ms)), 1},
		{"Rises to 128 workers", becomes(server(128, 50*ms)), 1},
		{"Slows to 250 ms", becomes(server(32, 250*ms)), 1},
		{"10 ms, and one in ten 500 ms", steady(slowserver.Server{Workers: 32, Service: routes}), 1},
		{"An LLM, 200 workers, 0.5-60 s", steady(slowserver.Server{Workers: 200, Service: slowserver.LLM}), 1},
		{"Jobs time out at 150 ms", slowserver.World{Server: usual, Timeout: 150 * ms, Jobs: jobs}, 1},
		{"30% never answer; timeout 300 ms", slowserver.World{Server: dead, Timeout: 300 * ms, Jobs: jobs}, 1},
		{"50% errors, and a 1 s outage", slowserver.World{Server: erring, OutageAt: 10 * time.Second, Outage: time.Second, Jobs: jobs}, 1},
		{"Others keep 16 requests there", steady(crowded), 1},
		{"4 clients, each with a gate", steady(usual), 4},
	}
}
