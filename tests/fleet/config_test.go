package fleet

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// sessionsUp gives vmdk_csi_vcenter_session_up by its label, which is "" if it has none.
func (f *fixture) sessionsUp() map[string]float64 {
	families, err := f.metrics.Gather()
	f.must(err)
	up := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() != "vmdk_csi_vcenter_session_up" {
				continue
			}
			var host string
			for _, label := range m.GetLabel() {
				require.Equal(f.t, "vcenter", label.GetName())
				host = label.GetValue()
			}
			up[host] = m.GetGauge().GetValue()
		}
	}
	return up
}

func (f *fixture) awaitSessions(want map[string]float64) {
	f.t.Helper()
	wait.For(f.t, "the metric follows", func() error {
		got := f.sessionsUp()
		return wait.Expect(maps.Equal(got, want), "got %v, want %v", got, want)
	})
}

func TestVCentersAreAddedChangedAndRemovedWithoutARestart(t *testing.T) {
	f := twoSites(t, func(f *fixture) { f.file = f.only(f.east) })
	near := f.attached("near", "node-1")
	f.awaitSessions(map[string]float64{"": 1})
	changed := make(chan string, 1000)
	f.fleet.Subscribe(func(nodeID string) { changed <- nodeID })
	f.east.ResetCounts()

	f.fleet.SetConfig(f.parse(f.group.Config(simulator.ConfigOptions{}, simulator.ConfigOptions{Password: "mistyped"})))
	f.awaitSessions(map[string]float64{eastHost: 1, westHost: 0})
	f.wantCode(f.refusal(request("far", "west")), codes.Unavailable, westHost, "refused the password")

	f.fleet.SetConfig(f.parse(f.group.Config()))
	f.awaitSessions(map[string]float64{eastHost: 1, westHost: 1})
	far := f.attached("far", "node-3")
	snapshot := f.snapshot(far, "snapshot")
	var told []string
	wait.Until(t, "the subscriber hears of the new vCenter's node", func() bool {
		for len(changed) > 0 {
			told = append(told, <-changed)
		}
		return slices.Contains(told, f.nodes["node-3"])
	})

	f.fleet.SetConfig(f.parse(f.only(f.east)))
	f.awaitSessions(map[string]float64{"": 1})
	wait.Until(t, "the west has no session left", func() bool { return f.west.Sessions() == 0 })
	f.lifecycle(near, "node-1")
	require.Zero(t, f.east.Counts().Calls["Login"])

	// A volume is not gone because the file has lost its vCenter.
	f.wantCode(f.unpublish(far, "node-3"), codes.Unavailable, "made in vCenter "+westHost)
	f.wantCode(f.deleteSnapshot(snapshot), codes.Unavailable, "made in vCenter "+westHost)
	f.wantCode(f.delete(far), codes.Unavailable, "made in vCenter "+westHost)
}

func TestAVolumeThatHasLeftItsVCenterOutlivesThatOnesRemoval(t *testing.T) {
	f := twoSites(t)
	id := f.attached("pvc", "node-3")
	f.move("node-3", f.east)
	f.east.CatchUpCatalog()
	f.fleet.SetConfig(f.parse(f.only(f.east)))
	f.retry(func() error { return f.publish(id, "node-3") })
	f.lifecycle(id, "node-3")
}
