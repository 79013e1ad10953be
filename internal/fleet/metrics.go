package fleet

import "github.com/prometheus/client_golang/prometheus"

// collector gives each vCenter's series, with the label "vcenter" if there are several.
type collector struct{ fleet *Fleet }

// Describe sends nothing, which lets the labels change with the configuration.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(series chan<- prometheus.Metric) {
	members := c.fleet.all()
	for _, m := range members {
		labels := prometheus.Labels{}
		if len(members) > 1 {
			labels["vcenter"] = m.host()
		}
		prometheus.WrapCollectorWith(labels, m.metrics).Collect(series)
	}
}
