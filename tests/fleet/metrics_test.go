package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// sessions gives vmdk_csi_vcenter_session_up by the label vcenter.
func (f *fixture) sessions() map[string]float64 {
	f.t.Helper()
	families, err := f.metrics.Gather()
	f.must(err)
	up := map[string]float64{}
	for _, family := range families {
		if family.GetName() != "vmdk_csi_vcenter_session_up" {
			continue
		}
		for _, series := range family.GetMetric() {
			host := ""
			for _, label := range series.GetLabel() {
				require.Equal(f.t, "vcenter", label.GetName())
				host = label.GetValue()
			}
			up[host] = series.GetGauge().GetValue()
		}
	}
	return up
}

func TestMetricsNameTheirVCenterOnlyIfThereAreSeveral(t *testing.T) {
	f := twoSites(t)
	f.setDown(f.west, true)
	require.Equal(t, map[string]float64{eastHost: 1, westHost: 0}, f.sessions())
	f.fleet.SetConfig(f.parse(f.only(f.east)))
	require.Equal(t, map[string]float64{"": 1}, f.sessions())
}
