package main

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/quota"
)

// nginxConf takes a zone, an address and a location's directives. The temporary paths
// are set because their defaults need root.
const nginxConf = `
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events { worker_connections 4096; }
http {
	access_log off;
	keepalive_requests 100000000;
	keepalive_timeout 1d;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	uwsgi_temp_path temp;
	scgi_temp_path temp;
	%s
	server {
		listen %s;
		location / { %s }
	}
}
`

// nginxKey is the variable in which nginx puts keyHeader.
var nginxKey = "$http_" + strings.ReplaceAll(strings.ToLower(keyHeader), "-", "_")

func (l *lab) launchNginx(zone, location string) (url string, err error) {
	err = needProgram("nginx", "nginx-light")
	if err != nil {
		return "", err
	}
	config := func(addr string) string { return fmt.Sprintf(nginxConf, zone, addr, location) }
	return l.launchConfigured(config, "nginx", "-p", ".", "-c", configFile, "-e", "stderr")
}

func startNginxLimitReq(l *lab, limit quota.Limit) (upstream, error) {
	// nginx takes whole requests a minute, and a burst on top of the first request.
	perMinute := (time.Duration(limit.Count)*time.Minute + limit.Per - 1) / limit.Per
	burst := ""
	if limit.Count > 1 {
		burst = fmt.Sprintf("burst=%d nodelay", limit.Count-1)
	}
	zone := fmt.Sprintf("limit_req_zone %s zone=runs:1m rate=%dr/m;", nginxKey, int64(perMinute))
	// A "return" would answer before limit_req runs, hence empty_gif.
	location := fmt.Sprintf("limit_req zone=runs %s; limit_req_status %d; empty_gif;", burst, l.nginxStatus)
	url, err := l.launchNginx(zone, location)
	return upstream{url: url, fastest: inDrips(limit.Count, time.Minute/perMinute)}, err
}

// concurrencyFor returns a cap on concurrency, and a time for each request, which together
// allow the limit's mean rate: 40 in 4 s becomes 10 at once, of 1 s each.
func concurrencyFor(limit quota.Limit) (slots int64, work time.Duration) {
	// With more turns a period, the work would be so short that the round trip between
	// one request and the next decided the result. With fewer, it would be unusually slow.
	const turnsPerPeriod = 4
	slots = max(1, limit.Count/turnsPerPeriod)
	return slots, time.Duration(slots) * step(limit)
}

func startNginxLimitConn(l *lab, limit quota.Limit) (upstream, error) {
	slots, work := concurrencyFor(limit)
	backend := l.serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_ = sleep(r.Context(), work) // if it is cut short, nobody is waiting for the answer
	}))
	zone := fmt.Sprintf("limit_conn_zone %s zone=runs:1m;", nginxKey)
	location := fmt.Sprintf("limit_conn runs %d; proxy_pass %s; proxy_read_timeout 1d;", slots, backend)
	url, err := l.launchNginx(zone, location)
	// At best, each request arrives just as another frees its slot.
	fastest := inWindows(quota.Limit{Count: slots, Per: work})
	return upstream{url: url, fastest: fastest, work: work, slots: int(slots)}, err
}
