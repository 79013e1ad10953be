package fleet

import (
	"context"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/internal/fleet"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/controller"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	eastHost, westHost = "127.0.0.1", "127.0.0.2"
	zoneKey            = "zone"
)

var mountAccess = &csi.VolumeCapability{
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
}

// fixture is a controller over two vCenters, whose references collide. East has node-1 and node-2, and west
// node-3 and node-4. Each is a zone of that name.
type fixture struct {
	csi.ControllerServer
	t          *testing.T
	ctx        context.Context
	group      *simulator.Group
	east, west *simulator.Sim
	nodes      map[string]string            // IDs by name
	zones      map[string]map[string]string // by node ID; nil for a cluster without zones
	homes      sync.Map                     // what the PersistentVolumes record, by volume ID
	file       string                       // the configuration with which the next controller starts

	fleet   *fleet.Fleet
	metrics *prometheus.Registry
	stop    func()
}

// newFixture runs the test in parallel with others. The edits come before the controller starts.
func newFixture(t *testing.T, east, west simulator.Options, edits ...func(*fixture)) *fixture {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*wait.Patience)
	t.Cleanup(cancel)
	east.Nodes, west.Nodes = 2, 2
	g := simulator.NewGroup(t, east, west)
	f := &fixture{
		t: t, ctx: ctx, group: g, east: g.Sims[0], west: g.Sims[1], file: g.Config(),
		nodes: map[string]string{}, zones: map[string]map[string]string{},
	}
	for zone, sim := range map[string]*simulator.Sim{"east": f.east, "west": f.west} {
		for _, vm := range sim.Nodes() {
			f.nodes[vm.Name], f.zones[vm.UUID] = vm.UUID, map[string]string{zoneKey: zone}
		}
	}
	for _, edit := range edits {
		edit(f)
	}
	f.start()
	return f
}

func twoSites(t *testing.T, edits ...func(*fixture)) *fixture {
	t.Helper()
	return newFixture(t, simulator.Options{}, simulator.Options{}, edits...)
}

func withoutZones(f *fixture) { f.zones = nil }

func datastores(names ...string) (o simulator.Options) {
	for _, name := range names {
		o.Datastores = append(o.Datastores, simulator.DatastoreSpec{Name: name})
	}
	return o
}

// start returns once each vCenter has connected or failed to.
func (f *fixture) start() {
	f.t.Helper()
	f.metrics = prometheus.NewRegistry()
	vc := fleet.New(f.parse(f.file), vsphere.Options{Metrics: f.metrics, Nodes: f.nodeIDs, HomeOf: f.homeOf})
	options := controller.Options{Volumes: f.volumeIDs}
	if f.zones != nil {
		options.Zones = func() map[string]map[string]string { return f.zones }
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { vc.Run(ctx) })
	f.fleet, f.ControllerServer = vc, controller.NewOn(vc, options)
	f.stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(f.stop)
	for _, client := range vc.Clients() {
		_ = client.WaitConnected(f.ctx)
	}
}

// restart leaves a controller that remembers nothing.
func (f *fixture) restart() {
	f.stop()
	f.start()
}

func (f *fixture) parse(text string) *config.Config {
	f.t.Helper()
	cfg, err := config.ParseAll("csi-vsphere.conf", []byte(text))
	f.must(err)
	return cfg
}

// only is the file that names just this vCenter.
func (f *fixture) only(sim *simulator.Sim) string {
	text, err := os.ReadFile(sim.ConfigFile())
	f.must(err)
	return string(text)
}

func (f *fixture) nodeIDs() (ids []string) {
	for _, id := range f.nodes {
		ids = append(ids, id)
	}
	return ids
}

func (f *fixture) homeOf(volumeID string) string {
	stored, _ := f.homes.Load(volumeID)
	home, _ := stored.(string)
	return home
}

func (f *fixture) volumeIDs() (ids []string) {
	for id := range f.homes.Range {
		ids = append(ids, id.(string))
	}
	return ids
}

// setDown begins or ends an outage, and waits until the controller has noticed.
func (f *fixture) setDown(sim *simulator.Sim, down bool) {
	f.t.Helper()
	sim.SetOutage(down)
	client := f.fleet.Clients()[slices.Index(f.group.Sims, sim)]
	wait.Until(f.t, "the controller has noticed", func() bool { return (client.Ready() != nil) == down })
}

// move is cross-vCenter vMotion.
func (f *fixture) move(node string, to *simulator.Sim) {
	f.t.Helper()
	f.must(f.group.SimOf(node).MoveVM(node, simulator.Destination{Sim: to}))
}

func (f *fixture) must(err error) {
	f.t.Helper()
	require.NoError(f.t, err)
}

// wantCode checks an error's code, and that its message holds each of the words.
func (f *fixture) wantCode(err error, code codes.Code, words ...string) {
	f.t.Helper()
	require.Equal(f.t, code.String(), status.Code(err).String(), "%v", err)
	for _, word := range words {
		require.ErrorContains(f.t, err, word)
	}
}

// retry repeats a call until it succeeds, as a sidecar does.
func (f *fixture) retry(call func() error) {
	f.t.Helper()
	f.must(wait.Poll(f.ctx, call))
}

func topologies(zones ...string) (all []*csi.Topology) {
	for _, zone := range zones {
		all = append(all, &csi.Topology{Segments: map[string]string{zoneKey: zone}})
	}
	return all
}

// request asks for a volume in one of the zones, the first for preference.
func request(name string, zones ...string) *csi.CreateVolumeRequest {
	req := &csi.CreateVolumeRequest{
		Name: name, VolumeCapabilities: []*csi.VolumeCapability{mountAccess}, CapacityRange: &csi.CapacityRange{RequiredBytes: 64 << 20},
	}
	if len(zones) > 0 {
		req.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: topologies(zones...), Preferred: topologies(zones...)}
	}
	return req
}

func with(req *csi.CreateVolumeRequest, key, value string) *csi.CreateVolumeRequest {
	req.Parameters = map[string]string{key: value}
	return req
}

func (f *fixture) tryCreate(req *csi.CreateVolumeRequest) (*csi.Volume, error) {
	res, err := f.CreateVolume(f.ctx, req)
	if err == nil {
		f.homes.Store(res.GetVolume().GetVolumeId(), res.GetVolume().GetVolumeContext()[handle.HomeKey])
	}
	return res.GetVolume(), err
}

func (f *fixture) refusal(req *csi.CreateVolumeRequest) error {
	_, err := f.tryCreate(req)
	return err
}

func (f *fixture) create(req *csi.CreateVolumeRequest) string {
	f.t.Helper()
	volume, err := f.tryCreate(req)
	f.must(err)
	return volume.GetVolumeId()
}

// attached makes a volume in a node's zone, and publishes it.
func (f *fixture) attached(name, node string) string {
	f.t.Helper()
	id := f.create(request(name, f.zones[f.nodes[node]][zoneKey]))
	f.must(f.publish(id, node))
	return id
}

// existing is a volume that was there before the driver.
func (f *fixture) existing(sim *simulator.Sim, name string) string {
	f.t.Helper()
	d, err := sim.AddDisk(simulator.DiskSpec{Name: name, SizeMB: 64, KeepAfterDeleteVM: true})
	f.must(err)
	sim.CatchUpCatalog()
	return d.ID
}

func (f *fixture) publish(id, node string) error {
	_, err := f.ControllerPublishVolume(f.ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: f.nodes[node], VolumeCapability: mountAccess})
	return err
}

func (f *fixture) unpublish(id, node string) error {
	_, err := f.ControllerUnpublishVolume(f.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: f.nodes[node]})
	return err
}

func (f *fixture) delete(id string) error {
	_, err := f.DeleteVolume(f.ctx, &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (f *fixture) grow(id string, mib int64) error {
	_, err := f.ControllerExpandVolume(f.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: mib << 20}})
	return err
}

func (f *fixture) get(id string) error {
	_, err := f.ControllerGetVolume(f.ctx, &csi.ControllerGetVolumeRequest{VolumeId: id})
	return err
}

func (f *fixture) snapshot(id, name string) string {
	f.t.Helper()
	res, err := f.CreateSnapshot(f.ctx, &csi.CreateSnapshotRequest{SourceVolumeId: id, Name: name})
	f.must(err)
	return res.GetSnapshot().GetSnapshotId()
}

func (f *fixture) deleteSnapshot(id string) error {
	_, err := f.DeleteSnapshot(f.ctx, &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

// list reads all pages, and gives each volume as its ID followed by the IDs of its nodes.
func (f *fixture) list(pageSize int32) (lines []string) {
	f.t.Helper()
	for req := (&csi.ListVolumesRequest{MaxEntries: pageSize}); ; {
		res, err := f.ListVolumes(f.ctx, req)
		f.must(err)
		if pageSize > 0 {
			require.LessOrEqual(f.t, len(res.GetEntries()), int(pageSize))
		}
		for _, e := range res.GetEntries() {
			lines = append(lines, strings.Join(append([]string{e.GetVolume().GetVolumeId()}, e.GetStatus().GetPublishedNodeIds()...), " "))
		}
		if req.StartingToken = res.GetNextToken(); req.GetStartingToken() == "" {
			return lines
		}
	}
}

func (f *fixture) disk(id string) simulator.Disk {
	f.t.Helper()
	d, exists := f.group.Disk(id)
	require.True(f.t, exists, "disk %s does not exist", id)
	return d
}

func (f *fixture) wantIn(sim *simulator.Sim, id string) {
	f.t.Helper()
	_, exists := sim.Disk(id)
	require.True(f.t, exists, "disk %s is not in that vCenter", id)
}

func (f *fixture) wantGone(id string) {
	f.t.Helper()
	_, exists := f.group.Disk(id)
	require.False(f.t, exists, "disk %s exists", id)
}

// wantOn checks which VMs list a disk.
func (f *fixture) wantOn(id string, vms ...string) {
	f.t.Helper()
	require.ElementsMatch(f.t, vms, f.disk(id).Holders)
}

// named counts the disks of a name in both vCenters.
func (f *fixture) named(name string) int {
	return len(slices.DeleteFunc(f.group.Disks(), func(d simulator.Disk) bool { return d.Name != name }))
}

// lifecycle takes an existing volume through every call, up to its deletion.
func (f *fixture) lifecycle(id, node string) {
	f.t.Helper()
	f.must(f.publish(id, node))
	f.wantOn(id, node)
	f.must(f.grow(id, 128))
	require.EqualValues(f.t, 128, f.disk(id).SizeMB)
	snapshot := f.snapshot(id, "of-"+id)
	require.Len(f.t, f.disk(id).Snapshots, 1)
	f.must(f.deleteSnapshot(snapshot))
	require.Empty(f.t, f.disk(id).Snapshots)
	f.must(f.unpublish(id, node))
	f.wantOn(id)
	f.must(f.delete(id))
	f.wantGone(id)
	f.must(f.delete(id))
}
