package main

import (
	"fmt"

	"github.com/sluice/sluice/quota"
)

// haproxyConf is haproxy's usual recipe: track every request, then deny it if the rate
// is over the count. Refused requests are therefore part of the rate.
//
// An entry must outlive the two periods in which its requests count. The timeouts are
// long because closing an idle connection could race with a request and lose it.
const haproxyConf = `
global
	maxconn 400
	nbthread 1
defaults
	mode http
	timeout client 1d
	timeout connect 1d
	timeout server 1d
frontend limited
	bind %[1]s
	stick-table type string size 100k expire %[2]dms store http_req_rate(%[3]dms)
	http-request track-sc0 req.hdr(%[4]s)
	http-request deny deny_status 429 if { sc_http_req_rate(0) gt %[5]d }
	http-request return status 200 content-type text/plain string ok
`

func startHaproxy(l *lab, limit quota.Limit) (upstream, error) {
	err := needProgram("haproxy", "haproxy")
	if err != nil {
		return upstream{}, err
	}
	periodMs := limit.Per.Milliseconds()
	config := func(addr string) string {
		return fmt.Sprintf(haproxyConf, addr, 3*periodMs, periodMs, keyHeader, limit.Count)
	}
	// -db keeps it in the foreground, as one process.
	url, err := l.launchConfigured(config, "haproxy", "-db", "-f", configFile)
	return upstream{url: url, fastest: haproxySchedule(limit)}, err
}
