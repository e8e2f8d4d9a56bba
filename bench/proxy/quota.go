package main

import (
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/bench/internal/measure"
	"github.com/sluice/sluice/bench/internal/report"
	"github.com/sluice/sluice/internal/fakeapi"
)

const (
	processes = 20
	windows   = 6 // that the requests of all processes fill
)

// quotas are the rows. The proxy is told no limit.
var quotas = []struct {
	model  fakeapi.Model
	limit  int64
	window time.Duration
}{
	{fakeapi.GitHub, 200, 10 * time.Second},
	{fakeapi.ExpressDraft8, 200, 10 * time.Second},
	{fakeapi.ExpressLegacy, 200, 10 * time.Second},
	{fakeapi.Flask, 200, 10 * time.Second},
	{fakeapi.ExpressDraft8, 100, 2 * time.Second},
	{fakeapi.ExpressLegacy, 100, 2 * time.Second},
}

func measureQuota(out io.Writer, flags *measure.Flags, sluice string) error {
	var rows [][]string
	for _, q := range quotas {
		name := fmt.Sprintf("quota of %s, %d in %v", q.model.Name, q.limit, q.window)
		if !flags.Rows.MatchString(name) {
			continue
		}
		api := q.model.Start(fakeapi.Config{Limit: q.limit, Window: q.window, Latency: fakeapi.Jitter(2*time.Millisecond, 10*time.Millisecond)})
		requests := int(q.limit) * windows
		served, took, err := runCurls(sluice, api, requests)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		ideal := (windows - 1) * q.window // the first window's requests need not wait
		share := fmt.Sprintf("%.1f%%", 100*ideal.Seconds()/took.Seconds())
		rows = append(rows, []string{name, share, strconv.Itoa(api.Refused()), strconv.Itoa(requests - served)})
	}
	report.Table(out, []string{"Upstream", "Of the ideal speed", "Refusals", "Lost"}, rows)
	return nil
}

// runCurls divides requests among the processes, each of which sends one at a time. It returns how many got a 200.
func runCurls(sluice string, api *fakeapi.Server, requests int) (served int, took time.Duration, err error) {
	upstream := httptest.NewServer(api)
	defer upstream.Close()
	proxy, err := start(sluiceCommand(sluice, upstream.URL))
	if err != nil {
		return 0, 0, err
	}
	defer proxy.stop()

	each := requests / processes
	outputs, errs := make([][]byte, processes), make([]error, processes)
	var curls sync.WaitGroup
	began := time.Now()
	for i := range processes {
		urls := fmt.Sprintf("%s/items/[%d-%d]", proxy.url, i*each+1, (i+1)*each)
		curls.Go(func() {
			outputs[i], errs[i] = exec.Command("curl", "--silent", "--noproxy", "*", "--max-time", "120", "--write-out", " %{http_code} ", urls).Output()
		})
	}
	curls.Wait()
	for _, output := range outputs {
		served += strings.Count(string(output), " 200 ")
	}
	return served, time.Since(began), errors.Join(errs...)
}
