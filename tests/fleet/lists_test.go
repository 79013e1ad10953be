package fleet

import (
	"fmt"
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestListsArePagedAcrossVCenters(t *testing.T) {
	f := twoSites(t)
	var volumes, snapshots []string
	for i, node := range []string{"node-1", "node-2", "node-3", "node-4", "node-4"} {
		id := f.attached(fmt.Sprint("pvc-", i), node)
		volumes, snapshots = append(volumes, id+" "+f.nodes[node]), append(snapshots, f.snapshot(id, fmt.Sprint("snapshot-", i)))
	}
	slices.Sort(volumes)
	slices.Sort(snapshots)
	f.restart()
	for _, size := range []int32{0, 1, 2, 3, 5} {
		require.Equal(t, volumes, f.list(size))
		var got []string
		for req := (&csi.ListSnapshotsRequest{MaxEntries: size}); ; {
			res, err := f.ListSnapshots(f.ctx, req)
			f.must(err)
			require.True(t, size == 0 || len(res.GetEntries()) <= int(size))
			for _, e := range res.GetEntries() {
				got = append(got, e.GetSnapshot().GetSnapshotId())
			}
			if req.StartingToken = res.GetNextToken(); req.GetStartingToken() == "" {
				break
			}
		}
		require.Equal(t, snapshots, got)
	}
	for _, id := range snapshots {
		res, err := f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{SourceVolumeId: id[:36]})
		f.must(err)
		require.Len(t, res.GetEntries(), 1)
	}
	_, err := f.ListVolumes(f.ctx, &csi.ListVolumesRequest{StartingToken: "nonsense"})
	f.wantCode(err, codes.Aborted)
	_, err = f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{StartingToken: "nonsense"})
	f.wantCode(err, codes.Aborted)
}

func TestAListLeavesOutNoVolumeOfAVCenterThatIsDown(t *testing.T) {
	f := twoSites(t)
	far := f.attached("far", "node-3")
	f.list(0)
	f.setDown(f.west, true)
	near := f.attached("near", "node-1")
	require.ElementsMatch(t, []string{near + " " + f.nodes["node-1"], far + " " + f.nodes["node-3"]}, f.list(1))
	_, err := f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{})
	f.wantCode(err, codes.Unavailable, westHost)

	f.restart()
	_, err = f.ListVolumes(f.ctx, &csi.ListVolumesRequest{})
	f.wantCode(err, codes.Unavailable, westHost)
}

func TestAVolumeIsReportedMissingOnlyIfNoVCenterHasIt(t *testing.T) {
	f := twoSites(t)
	full, lost := f.create(request("full", "east")), f.create(request("lost", "west"))
	f.create(request("healthy", "west"))
	f.attached("moved", "node-1")
	f.move("node-1", f.west)
	f.must(f.west.DeleteDisk(lost))
	f.must(f.east.SetDatastoreFree(simulator.DefaultDatastore, 1<<20))
	ailing := func(want map[string]string) error {
		res, err := f.ControllerListVolumeHealth(f.ctx, &csi.ControllerListVolumeHealthRequest{})
		got := map[string]string{}
		for _, e := range res.GetEntries() {
			reason := e.GetHealthStatuses()[0].GetReason()
			got[e.GetVolumeId()] = reason
			require.True(t, reason != "DiskMissing" || want[e.GetVolumeId()] == reason, "%v", e)
		}
		if err == nil && fmt.Sprint(got) != fmt.Sprint(want) {
			err = fmt.Errorf("got %v, want %v", got, want)
		}
		return err
	}
	f.retry(func() error { return ailing(map[string]string{full: "DatastoreFull", lost: "DiskMissing"}) })
	f.setDown(f.west, true)
	f.restart()
	f.must(ailing(map[string]string{full: "DatastoreFull"}))
}
