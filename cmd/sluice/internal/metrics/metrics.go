// Package metrics gives Prometheus the facts of the status page.
//
// Every series has the label "endpoint", which in the proxy is the upstream's name. The labels' values
// come from statuspage.Read, so they are valid UTF-8 and hold no credential.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/statuspage"
)

// metric describes a family of series.
type metric struct {
	desc      *prometheus.Desc
	valueType prometheus.ValueType
}

func gauge(name, help string, labels ...string) *metric {
	return &metric{prometheus.NewDesc("sluice_"+name, help, append([]string{"endpoint"}, labels...), nil), prometheus.GaugeValue}
}

func counter(name, help string) *metric {
	return &metric{gauge(name, help).desc, prometheus.CounterValue}
}

var (
	queued   = gauge("jobs_queued", "Jobs that are waiting to start.")
	running  = gauge("jobs_running", "Jobs that have started and not ended.")
	finished = counter("jobs_finished_total", "Jobs that ended without an error.")
	failed   = counter("jobs_failed_total", "Jobs that ended with an error, in the queue or after starting.")
	retried  = counter("jobs_retried_total", "Attempts after which another was scheduled.")
	refused  = counter("jobs_refused_total", "Attempts that a server refused.")
	waiting  = gauge("waiting", "1 for the cause that holds the next job, and 0 for the others.", "cause")
	backlog  = gauge("backlog_seconds", "Estimated time until the last queued job starts.")
	pause    = gauge("pause_seconds", "Time until the last of the pauses that followed refusals ends.")
	problems = gauge("problems", "Faults that need attention, such as Redis being out of reach or a credential being set aside.")

	quotaLabels    = []string{"where", "quota", "kind", "unit"}
	quotaRemaining = gauge("quota_remaining", "How much of a quota is left.", quotaLabels...)
	quotaSize      = gauge("quota_size", "How much a quota holds when none is used.", quotaLabels...)
	quotaReset     = gauge("quota_reset_seconds", "Time until more of a quota comes back, or 0 if none is due.", quotaLabels...)

	allMetrics = []*metric{
		queued, running, finished, failed, retried, refused, waiting, backlog, pause, problems,
		quotaRemaining, quotaSize, quotaReset,
	}
)

// causes each have a series at all times, so that a query can average it.
var causes = statuspage.Causes()

// NewCollector returns a collector of whichever scheduler current returns at each scrape. That may be
// nil. The counters start again from zero when the scheduler is replaced, as they would at a restart.
func NewCollector(current func() *scheduler.Scheduler) prometheus.Collector {
	return &collector{current: current}
}

type collector struct {
	current func() *scheduler.Scheduler
	budget  labelBudget
}

func (*collector) Describe(descs chan<- *prometheus.Desc) {
	for _, m := range allMetrics {
		descs <- m.desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s := c.current()
	if s == nil {
		return
	}
	status := statuspage.Read(s)
	sc := scrape{out: out, now: status.Time}
	for name, e := range endpointsOf(&status) {
		sc.sendEndpoint(name, e)
	}
	for labels, q := range c.budget.assign(status.Quotas, status.Time) {
		sc.sendQuota(labels, q)
	}
}

// endpoint is what is known of the endpoints that have one name. Names can become equal when they are
// escaped, and Prometheus would reject a whole scrape that repeats a series.
type endpoint struct {
	statuspage.Queue
	pauseEnds time.Time
	problems  int
}

func endpointsOf(status *statuspage.Status) map[string]*endpoint {
	endpoints := map[string]*endpoint{}
	for _, q := range status.Endpoints {
		if e := endpoints[q.Endpoint]; e != nil {
			e.add(&q)
		} else {
			endpoints[q.Endpoint] = &endpoint{Queue: q}
		}
	}
	// What belongs to no one endpoint, such as a fault in the scheduler's own policy, concerns them all.
	for name, e := range endpoints {
		concerns := func(p statuspage.Place) bool { return p.Endpoint == name || p.Endpoint == "" }
		for _, p := range status.Problems {
			if concerns(p.Place) {
				e.problems++
			}
		}
		for _, q := range status.Quotas {
			if q.Kind == "pause" && concerns(q.Place) && q.Resets.After(e.pauseEnds) {
				e.pauseEnds = q.Resets
			}
		}
	}
	return endpoints
}

func (e *endpoint) add(q *statuspage.Queue) {
	e.Queued += q.Queued
	e.Running += q.Running
	e.Finished += q.Finished
	e.Failed += q.Failed
	e.Retried += q.Retried
	e.Refused += q.Refused
	if q.QueueEnds.After(e.QueueEnds) {
		e.QueueEnds, e.Cause = q.QueueEnds, q.Cause
	}
}

// scrape sends the series of one status.
type scrape struct {
	out chan<- prometheus.Metric
	now time.Time
}

func (s scrape) send(m *metric, value float64, labels ...string) {
	s.out <- prometheus.MustNewConstMetric(m.desc, m.valueType, value, labels...)
}

// secondsUntil returns 0 for a time that has passed, and so for the zero time.
func (s scrape) secondsUntil(t time.Time) float64 { return max(t.Sub(s.now), 0).Seconds() }

func (s scrape) sendEndpoint(name string, e *endpoint) {
	s.send(queued, float64(e.Queued), name)
	s.send(running, float64(e.Running), name)
	s.send(finished, float64(e.Finished), name)
	s.send(failed, float64(e.Failed), name)
	s.send(retried, float64(e.Retried), name)
	s.send(refused, float64(e.Refused), name)
	s.send(backlog, s.secondsUntil(e.QueueEnds), name)
	s.send(pause, s.secondsUntil(e.pauseEnds), name)
	s.send(problems, float64(e.problems), name)
	for _, cause := range causes {
		holds := 0.0
		if cause == e.Cause {
			holds = 1
		}
		s.send(waiting, holds, name, cause)
	}
}

func (s scrape) sendQuota(id quotaID, q statuspage.Quota) {
	labels := []string{id.endpoint, id.where, id.name, id.kind, id.unit}
	s.send(quotaReset, s.secondsUntil(q.Resets), labels...)
	if q.Left != nil {
		s.send(quotaRemaining, float64(*q.Left), labels...)
	}
	if q.Size != nil {
		s.send(quotaSize, float64(*q.Size), labels...)
	}
}
