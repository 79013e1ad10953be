package node

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/klog/v2"
)

// task is work beside a mount or an unmount. It may fail by itself, and never fails them.
type task string

const (
	growing    task = "grow"
	journaling task = "journal"
	trimming   task = "trim"
	noting     task = "note"
)

// upkeep tells of those tasks.
type upkeep struct {
	failures *prometheus.CounterVec
	trimmed  prometheus.Counter
}

func newUpkeep(registry prometheus.Registerer) upkeep {
	u := upkeep{
		failures: promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
			Name: "vmdk_csi_node_upkeep_failures_total", Help: "Tasks beside a mount or an unmount that failed without failing it.",
		}, []string{"task"}),
		trimmed: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "vmdk_csi_node_trimmed_bytes_total", Help: "Free space that file systems have handed back to their disks, as the kernel counts it.",
		}),
	}
	for _, t := range []task{growing, journaling, trimming, noting} {
		u.failures.WithLabelValues(string(t))
	}
	return u
}

// report does nothing for a nil error.
func (u upkeep) report(t task, path string, err error) {
	if err != nil {
		klog.ErrorS(err, "Upkeep of a volume failed, and its pods are not held up", "task", t, "path", path)
		u.failures.WithLabelValues(string(t)).Inc()
	}
}
