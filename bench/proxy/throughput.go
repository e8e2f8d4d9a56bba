package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/bench/internal/report"
)

const (
	warmUp    = 300 * time.Millisecond
	roundTime = 2 * time.Second
)

// load is one row: clients that each send a request as soon as they have read the response before.
type load struct {
	name          string
	clients       int
	sent, fetched int // the sizes of the bodies
}

var loads = []load{
	{"GET 200 B, 1 client", 1, 0, 200},
	{"GET 200 B, 64 clients", 64, 0, 200},
	{"GET 200 B, 1,000 clients", 1000, 0, 200},
	{"GET 1 MB, 16 clients", 16, 0, 1e6},
	{"POST 2 kB of JSON, 64 clients", 64, 2000, 2000},
	{"POST 100 kB of JSON, 64 clients", 64, 100_000, 2000},
	{"POST 4 MB of JSON, 8 clients", 8, 4e6, 2000},
}

// round is what one proxy did under one load.
type round struct {
	perSecond float64
	cpu       time.Duration // of the proxy, for each request
}

func measureThroughput(out io.Writer, flags *measure.Flags, sluice string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var rows [][]string
	for _, l := range loads {
		if !flags.Rows.MatchString(l.name) {
			continue
		}
		upstream := httptest.NewServer(l.upstream())
		proxies := [][]string{sluiceCommand(sluice, upstream.URL), {self, bareRole, upstream.URL}, {self, pooledRole, upstream.URL}}
		rounds, err := measure.Interleave(flags.Rounds, len(proxies), func(i int) (round, error) { return l.through(proxies[i]) })
		upstream.Close()
		if err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}

		speed := func(i int) float64 { return measure.Median(rounds[i], func(r round) float64 { return r.perSecond }) }
		cpu := func(i int) float64 {
			return measure.Median(rounds[i], func(r round) float64 { return r.cpu.Seconds() * 1e6 })
		}
		rows = append(rows, []string{
			l.name, fmt.Sprintf("%.0f", speed(0)),
			fmt.Sprintf("%.0f%%", 100*speed(0)/speed(1)), fmt.Sprintf("%.0f%%", 100*speed(0)/speed(2)),
			fmt.Sprintf("%.0f, %.0f, %.0f", cpu(0), cpu(1), cpu(2)),
		})
	}
	report.Table(out, []string{"Load", "Requests a second", "Of bare", "Of pooled", "CPU µs: sluice, bare, pooled"}, rows)
	return nil
}

func (l load) upstream() http.HandlerFunc {
	body := bytes.Repeat([]byte("x"), l.fetched)
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body)
	}
}

// through starts a proxy, and puts the load on it.
func (l load) through(command []string) (round, error) {
	proxy, err := start(command)
	if err != nil {
		return round{}, err
	}
	client := &http.Client{Transport: newTransport(), Timeout: time.Minute}
	defer client.CloseIdleConnections()
	early, earlyErr := l.run(client, proxy.url, warmUp)
	began := time.Now()
	served, err := l.run(client, proxy.url, roundTime)
	took := time.Since(began)
	cpu := proxy.stop()
	return round{float64(served) / took.Seconds(), cpu / time.Duration(max(early+served, 1))}, errors.Join(earlyErr, err)
}

// run returns how many requests were served in some time.
func (l load) run(client *http.Client, url string, lasts time.Duration) (int64, error) {
	body := []byte(`{"text":"` + strings.Repeat("word ", l.sent/5) + `"}`)
	end := time.Now().Add(lasts)
	var count atomic.Int64
	var clients sync.WaitGroup
	errs := make([]error, l.clients)
	for i := range l.clients {
		clients.Go(func() {
			for errs[i] == nil && time.Now().Before(end) {
				errs[i] = l.call(client, fmt.Sprintf("%s/items/%d", url, count.Add(1)), body)
			}
		})
	}
	clients.Wait()
	return count.Load(), errors.Join(errs...)
}

func (l load) call(client *http.Client, url string, body []byte) (err error) {
	var resp *http.Response
	if l.sent == 0 {
		resp, err = client.Get(url)
	} else {
		resp, err = client.Post(url, "application/json", bytes.NewReader(body))
	}
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	if err == nil && (resp.StatusCode != http.StatusOK || n != int64(l.fetched)) {
		return fmt.Errorf("got %s, with %d bytes", resp.Status, n)
	}
	return err
}
