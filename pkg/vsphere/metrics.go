package vsphere

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	calls     *prometheus.HistogramVec
	tasks     *prometheus.HistogramVec
	batchSize prometheus.Histogram
	sessionUp prometheus.Gauge
	logins    *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	m := &metrics{
		calls: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "vmdk_csi_vcenter_call_duration_seconds",
			Help:    "Time of vCenter API calls, without the watch's long poll.",
			Buckets: prometheus.ExponentialBuckets(0.01, 3, 8),
		}, []string{"method", "result"}),
		tasks: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "vmdk_csi_vcenter_task_duration_seconds",
			Help:    "Time from starting a vCenter task to learning its result.",
			Buckets: prometheus.ExponentialBuckets(0.25, 2, 14),
		}, []string{"task", "result"}),
		batchSize: with.NewHistogram(prometheus.HistogramOpts{
			Name:    "vmdk_csi_reconfigure_batch_size",
			Help:    "Disks added or removed by one task.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 7),
		}),
		sessionUp: with.NewGauge(prometheus.GaugeOpts{
			Name: "vmdk_csi_vcenter_session_up",
			Help: "1 while the controller is logged in to vCenter and its watch is live.",
		}),
		logins: with.NewCounterVec(prometheus.CounterOpts{
			Name: "vmdk_csi_vcenter_logins_total",
			Help: "Login attempts.",
		}, []string{"result"}),
	}
	// A series must exist before its first increase for an alert to see that increase.
	m.logins.WithLabelValues("ok")
	m.logins.WithLabelValues("error")
	return m
}

func resultLabel(err error) string {
	if err != nil {
		return "error"
	}
	return "ok"
}
