// Servers sends batches of requests to real rate limiters on loopback, through Sluice
// and its peers, and prints Markdown tables. It fails if Sluice loses a request.
//
//	go run ./bench/servers
//	go run ./bench/servers -run sluice
//	go run ./bench/servers -run sluice -set extended
//	go run ./bench/servers -run sluice -set basic -limit 36/3s -requests 180
//
// # Servers
//
// The servers are in two sets. Each set has its own limit and size of batch, which -limit
// and -requests override. The basic set gets 250 requests at 50 in 2 s:
//
//	Row               Algorithm             Needs
//	express (four)    fixed window          node, npm
//	ulule, sethvargo  fixed window
//	httprate          sliding estimate
//	throttled         GCRA
//	nginx             leaky bucket          nginx
//
// The extended set gets 320 requests at 40 in 4 s:
//
//	Row               Algorithm             Needs
//	fiber sliding     sliding estimate
//	fastify, koa      fixed window          node, npm
//	flask moving      rolling log           python3, Flask-Limiter
//	django            rolling log           python3, Django REST framework
//	haproxy           sliding estimate      haproxy
//	nginx limit_conn  cap on concurrency    nginx
//
// Its last row, "fastify, four clients", divides each batch between four clients that
// share one quota and know nothing of each other.
//
// The command starts and stops every server. Those that need nothing run in this process.
// npm installs the locked packages in a temporary directory. On Debian, the rest are the
// packages nginx-light, haproxy, python3-flask-limiter and python3-djangorestframework.
// fiber and Flask-Limiter need a period of whole seconds.
//
// throttled and nginx's limit_req are set to allow the whole count at once, and limit_req
// to refuse with 429. limit_conn refuses with its default of 503. Its cap is a quarter of
// the count, and its backend is as slow as makes the mean rate equal the limit's: by
// default, 10 requests at once that take 1 s each. haproxy and fiber count the requests
// that they refuse, so a refusal there delays what follows.
//
// # Method
//
// A run is a new client making a batch of GETs at once, against a fresh quota. The runs
// begin at points spread over the server's window. Each request passes through a proxy
// that holds it for 5 to 80 ms before the limiter and again after it, so no client can
// see the delay coming. The proxy counts the refusals. A request is lost if its caller
// gets anything but a 200. Figures are means of 10 runs.
//
// Runs mostly sleep, so they overlap, each under its own key. Lag is what a round trip
// took beyond its delays and the backend's work. If that is more than a few milliseconds,
// the machine was too busy for the figures to be trusted: lower -overlap.
//
// The peers are told the limit wherever they can use it. x/time/rate has no retries.
// failsafe-go has its HTTP retry policy around its limiter, with the four retries and
// the backoff of 1 to 30 s that go-retryablehttp has by default. On limit_conn and with
// four clients, the limit is not a rate that a client may use, so only the clients that
// are told nothing have rows there.
//
// # The ideal
//
// Share is the ideal time divided by the time until the last answer, over the runs that
// lost nothing. The ideal is that of a client which knows the limiter's state, and whose
// requests arrive the moment they are allowed, plus one mean round trip. Without that
// trip, the defaults give:
//
//   - 8 s in the basic set. httprate returns nothing until its current window ends, so
//     there the ideal also has what is left of that window at the first arrival.
//   - 28 s on fastify, koa, flask and django: eight bursts, a period apart.
//   - 31.9 s on haproxy, which allows one burst, then nothing for a period, and from
//     then on one request every 100 ms.
//   - 39 s on fiber, less the part of a second that its clock had run at the first
//     arrival. It weighs the last window by whole seconds, and so sustains only 32 in 4 s.
//   - 32 s on limit_conn, with no slot ever idle. A client that knows the cap, and waits
//     for an answer before it reuses a slot, idles for a round trip each time: about 92%.
//
// To check the extended set's ideals against the servers themselves:
//
//	go test ./bench/servers -run TestServersKeepTheirSchedules -real
//
// # Targets
//
// Sluice must lose nothing, and with four clients that is its only target. Told the
// limit, it aims for 90% and no refusals. Told nothing, it aims for 90% where the server
// says how much is left, with at most one refusal a run in the basic set and two in the
// extended. Elsewhere it aims for 80%, with at most 30 refusals a run in the basic set,
// and 15 per 100 requests in the extended.
package main
