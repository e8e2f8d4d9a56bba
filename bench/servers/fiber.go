package main

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/limiter"

	"github.com/sluice/sluice/quota"
)

// fiberClockStart is when this process made its first fiber limiter. That starts the
// clock which they all read, and which ticks once a second from then on.
var fiberClockStart = sync.OnceValue(time.Now)

func startFiber(l *lab, limit quota.Limit) (upstream, error) {
	err := needWholeSeconds(limit)
	if err != nil {
		return upstream{}, err
	}
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return upstream{}, err
	}
	app := fiber.New()
	clockStart := fiberClockStart()
	app.Use(limiter.New(limiter.Config{
		Max:               int(limit.Count),
		Expiration:        limit.Per,
		LimiterMiddleware: limiter.SlidingWindow{},
		// The header's bytes belong to a buffer that the next request reuses.
		KeyGenerator: func(c fiber.Ctx) string { return strings.Clone(c.Get(keyHeader)) },
	}))
	app.Get("/", func(c fiber.Ctx) error { return c.SendString("ok") })

	var serving sync.WaitGroup
	serving.Go(func() {
		_ = app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true}) // it ends when the listener closes
	})
	l.onClose(func() {
		listener.Close()
		serving.Wait()
	})
	return upstream{url: "http://" + listener.Addr().String(), fastest: fiberSchedule(limit, clockStart)}, nil
}

// needWholeSeconds is for the servers that would silently round the period down.
func needWholeSeconds(limit quota.Limit) error {
	if limit.Per%time.Second != 0 {
		return fmt.Errorf("-limit %v: this server needs a period of whole seconds", limit)
	}
	return nil
}
