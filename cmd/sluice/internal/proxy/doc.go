// Package proxy is the subcommand "sluice proxy": a reverse proxy that holds each request until its upstream's quota
// has room, and sends it again if it is refused. Package httpsched does that work. This package gets requests to it
// safely.
//
// # Words
//
//   - A client calls the proxy, and the proxy calls an upstream.
//   - An own answer is a response that the proxy makes itself, in place of an upstream's. It has a Sluice-Error header.
//   - A generation is one configuration, with the scheduler and the transports that go with it. A reload makes the next.
//
// # One request
//
//  1. The guard turns away whatever could misuse the proxy's credentials (guard.go).
//  2. The path selects one of the proxy's own pages (pages.go) or an upstream (proxy.go).
//  3. The Sluice-* headers become job options (options.go), and the body is read into memory if it fits (body.go, buffer.go).
//  4. An [httputil.ReverseProxy] passes the request to the upstream's transport, where it waits (forward.go). If a reload
//     replaces that transport meanwhile, this step is repeated in the next generation.
//  5. The response is copied to the client, with its links and cookies rewritten for the proxy (links.go, cookies.go).
//     If there is no response, the client gets an own answer (answers.go).
//
// command.go reads the flags, generation.go replaces one configuration with the next,
// and server.go has the life of the process: listening, reloading and draining.
package proxy
