package server

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/server/fleet"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// maxLabelledAgents bounds the values of the label "agent". Later ones are counted as "(other)".
const maxLabelledAgents = 100

// metrics hold only counts. Those by agent are given only for a token that may see every block.
type metrics struct {
	temporal *temporal.Conn
	fleet    *fleet.Fleet

	finished         *prometheus.CounterVec
	waiting, running prometheus.Histogram

	agentBlocks, agentCPU, agentWaiting *prometheus.CounterVec
	// agents have a label. Only Finished uses it, and the recorder calls that for one block at a time.
	agents map[string]bool
}

// newMetrics returns metrics whose counters are at zero.
func newMetrics(c *temporal.Conn, f *fleet.Fleet) *metrics {
	m := &metrics{
		temporal: c, fleet: f, agents: map[string]bool{},
		agentBlocks:  prometheus.NewCounterVec(prometheus.CounterOpts{Name: "countersign_agent_blocks_finished_total", Help: "An agent's blocks that have been given a receipt."}, []string{"agent", "status"}),
		agentCPU:     prometheus.NewCounterVec(prometheus.CounterOpts{Name: "countersign_agent_cpu_seconds_total", Help: "Their processor time."}, []string{"agent"}),
		agentWaiting: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "countersign_agent_waiting_seconds_total", Help: "Their time from submission to decision."}, []string{"agent"}),
		finished:     prometheus.NewCounterVec(prometheus.CounterOpts{Name: "countersign_blocks_finished_total", Help: "Blocks that have been given a receipt."}, []string{"status"}),
		waiting: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "countersign_block_waiting_seconds", Help: "From submission to decision, of finished blocks.", Buckets: []float64{1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86400},
		}),
		running: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "countersign_block_running_seconds", Help: "How long code ran.", Buckets: []float64{.01, .05, .25, 1, 5, 15, 60, 300, 3600},
		}),
	}
	for _, status := range signals.Statuses() {
		if status.Finished() {
			m.finished.WithLabelValues(string(status))
		}
	}
	return m
}

// Finished counts a block.
func (m *metrics) Finished(b signals.Block) {
	m.finished.WithLabelValues(string(b.Status)).Inc()
	agent := "(other)"
	if m.agents[b.SubmittedBy] || len(m.agents) < maxLabelledAgents {
		agent, m.agents[b.SubmittedBy] = b.SubmittedBy, true
	}
	if m.agentBlocks.WithLabelValues(agent, string(b.Status)).Inc(); b.Usage != nil {
		m.agentCPU.WithLabelValues(agent).Add(max(b.Usage.CPUSeconds, 0))
	}
	if b.DecidedAt != nil {
		m.agentWaiting.WithLabelValues(agent).Add(max(b.DecidedAt.Sub(b.SubmittedAt).Seconds(), 0))
		m.waiting.Observe(max(b.DecidedAt.Sub(b.SubmittedAt).Seconds(), 0))
	}
	if b.Ran == signals.RanYes && b.StartedAt != nil && b.FinishedAt != nil {
		m.running.Observe(b.FinishedAt.Sub(*b.StartedAt).Seconds())
	}
}

// Handler serves the metrics in Prometheus's format.
func (m *metrics) Handler(tokens *auth.Tokens) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, m.finished, m.waiting, m.running, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(prometheus.NewCounterFunc(
		prometheus.CounterOpts{Name: "countersign_temporal_visibility_calls_total", Help: "Calls that listed or counted workflows, since the start."},
		func() float64 { return float64(m.temporal.VisibilityCalls.Load()) }))
	byAgent, limits := prometheus.NewRegistry(), promhttp.HandlerOpts{MaxRequestsInFlight: 8}
	byAgent.MustRegister(m.agentBlocks, m.agentCPU, m.agentWaiting)
	anonymous, named := promhttp.HandlerFor(registry, limits), promhttp.HandlerFor(prometheus.Gatherers{registry, byAgent}, limits)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if caller, _ := tokens.Authenticate(r.Header.Get("Authorization")); caller.SeesAll() {
			named.ServeHTTP(w, r)
		} else {
			anonymous.ServeHTTP(w, r)
		}
	})
}

// Describe implements prometheus.Collector. It names nothing, since some gauges come and go.
func (m *metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	gauge := func(name, help string, value int, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, float64(value))
	}
	states := map[signals.HostState]int{signals.HostUp: 0, signals.HostDraining: 0, signals.HostDown: 0}
	for _, h := range m.fleet.Hosts(ctx) {
		if states[h.State]++; h.State != signals.HostDown {
			host := prometheus.Labels{"host": h.ID}
			gauge("countersign_sandboxes", "Sandboxes that exist.", h.Sandboxes, host)
			gauge("countersign_sandboxes_waiting", "Sandboxes that wait for room.", h.Waiting, host)
			gauge("countersign_sandboxes_capacity", "The most sandboxes at once.", h.Capacity, host)
			gauge("countersign_checkpoint_bytes", "The size of the store of sessions' files.", int(h.CheckpointBytes), host)
			gauge("countersign_checkpoint_quota_bytes", "The limit on that size.", int(h.CheckpointQuota), host)
		}
	}
	for state, n := range states {
		gauge("countersign_hosts", "Worker hosts.", n, prometheus.Labels{"state": string(state)})
	}

	// Counts that cannot be had are left out, and never given as zero.
	const up, upHelp = "countersign_temporal_up", "1 if Temporal gave the counts of blocks, alerts and halts."
	all, err := m.temporal.Index.Unfinished(ctx)
	if err != nil || m.temporal.Check(ctx) != nil {
		gauge(up, upHelp, 0, nil)
		return
	}
	statuses := map[signals.Status]int{signals.Preparing: 0, signals.Pending: 0, signals.Approved: 0, signals.Running: 0}
	for _, b := range all.Blocks {
		statuses[b.Status]++
	}
	for status, n := range statuses {
		gauge("countersign_blocks", "Unfinished blocks.", n, prometheus.Labels{"status": string(status)})
	}
	gauge("countersign_alerts_open", "Alerts that nobody has acknowledged.", len(all.Alerts), nil)
	gauge("countersign_halts", "Submitters and profiles that are halted.", len(all.Halts), nil)
	gauge(up, upHelp, 1, nil)
}
