package cluster

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/vmdk-csi/vmdk-csi/internal/fleet"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

const (
	regionKey = "topology.csi.vmware.com/k8s-region"
	zoneKey   = "topology.csi.vmware.com/k8s-zone"
)

// zoned is a vCenter with a node on each of three hosts, and a cluster with no Nodes yet.
type zoned struct {
	t       *testing.T
	sim     *simulator.Sim
	vc      *fleet.Fleet
	kube    *fake.Clientset
	labeler *Labeler
	zones   func() map[string]map[string]string
}

func newZoned(t *testing.T) *zoned {
	t.Parallel()
	z := &zoned{t: t, kube: fake.NewClientset(), sim: simulator.New(t, simulator.Options{
		Nodes: 3, Datacenter: "emea/dc-1",
		Hosts: []simulator.HostSpec{{Name: "host-1", Cluster: "east"}, {Name: "host-2", Cluster: "east"}, {Name: "host-3", Cluster: "west"}},
		Tags: []simulator.TagSpec{
			{Category: "k8s-region", Name: "eu", On: []string{"dc-1"}},
			{Category: "k8s-zone", Name: "a", On: []string{"east"}},
			{Category: "k8s-zone", Name: "b", On: []string{"host-2"}},
			{Category: "owner", Name: "Team X", On: []string{"host-1"}},
		},
	})}
	path := filepath.Join(t.TempDir(), "csi-vsphere.conf")
	require.NoError(t, os.WriteFile(path, []byte(z.sim.Config(simulator.ConfigOptions{Extra: "[Labels]\ntopology-categories = \"k8s-region, k8s-zone\"\n"})), 0o600))
	cfg, err := config.Load(path)
	require.NoError(t, err)
	z.vc = fleet.New(cfg, vsphere.Options{})

	factory := informers.NewSharedInformerFactory(z.kube, 0)
	z.zones = Zones(factory, "csi.vmdk.dev", []string{regionKey, zoneKey})
	z.labeler, err = NewLabeler(z.kube, factory)
	require.NoError(t, err)
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	z.run(z.vc.Run)
	return z
}

func (z *zoned) run(work func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { work(z.t.Context()) })
	z.t.Cleanup(running.Wait)
}

func (z *zoned) add(name string, edit func(node *corev1.Node, uuid string)) {
	node, uuid := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, z.sim.VM(name).UUID
	edit(node, uuid)
	_, err := z.kube.CoreV1().Nodes().Create(z.t.Context(), node, metav1.CreateOptions{})
	require.NoError(z.t, err)
	_, err = z.kube.StorageV1().CSINodes().Create(z.t.Context(), &storagev1.CSINode{
		ObjectMeta: node.ObjectMeta, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "other", NodeID: name}, {Name: "csi.vmdk.dev", NodeID: uuid}}},
	}, metav1.CreateOptions{})
	require.NoError(z.t, err)
	z.eventually(func() bool {
		_, err := z.labeler.nodes.Get(name)
		return err == nil
	})
}

func (z *zoned) eventually(holds func() bool) {
	z.t.Helper()
	require.Eventually(z.t, holds, time.Minute, 10*time.Millisecond)
}

func (z *zoned) awaitZone(name, zone string) {
	z.t.Helper()
	z.eventually(func() bool {
		return maps.Equal(z.zones()[z.sim.VM(name).UUID], map[string]string{regionKey: "eu", zoneKey: zone})
	})
}

func byProviderID(node *corev1.Node, uuid string) { node.Spec.ProviderID = "vsphere://" + uuid }

func TestNodesGetTheNearestTagsAndOneWithoutHoldsUpNoOther(t *testing.T) {
	z := newZoned(t)
	z.add("node-3", byProviderID)
	z.add("node-1", byProviderID)
	z.add("node-2", func(node *corev1.Node, uuid string) {
		node.Status.NodeInfo.SystemUUID = uuid
		node.Status.NodeInfo.SystemUUID = FirmwareUUIDs(node)[1]
	})
	require.ErrorContains(t, z.labeler.labelAll(t.Context(), z.vc), `node node-3: no tag of category "k8s-zone"`)
	z.awaitZone("node-1", "a")
	z.awaitZone("node-2", "b")
	assert.Len(t, z.zones(), 2)
	assert.Equal(t, 1, z.sim.Sessions(), "the REST session has ended")

	require.NoError(t, z.sim.SetTag(simulator.TagSpec{Category: "k8s-zone", Name: "c", On: []string{"west"}}))
	require.NoError(t, z.labeler.labelAll(t.Context(), z.vc))
	z.awaitZone("node-3", "c")
	z.sim.ResetCounts()
	require.NoError(t, z.labeler.labelAll(t.Context(), z.vc))
	assert.Zero(t, z.sim.Counts().TotalCalls())
}

func TestZoneAndRegionGiveTheLabelsThatTheFileNames(t *testing.T) {
	z := newZoned(t)
	cfg, err := config.Parse("csi-vsphere.conf", []byte(z.sim.Config(simulator.ConfigOptions{
		Extra: "[Labels]\nregion = k8s-region\nzone = k8s-zone\n[TopologyCategory \"k8s-zone\"]\nlabel = topology.kubernetes.io/zone\n",
	})))
	require.NoError(t, err)
	z.vc.SetConfig(cfg)
	z.add("node-1", byProviderID)
	require.NoError(t, z.labeler.labelAll(t.Context(), z.vc))
	node, err := z.kube.CoreV1().Nodes().Get(t.Context(), "node-1", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{corev1.LabelFailureDomainBetaRegion: "eu", corev1.LabelTopologyZone: "a"}, node.Labels)
}

func TestALabelIsNeverChanged(t *testing.T) {
	z := newZoned(t)
	z.add("node-1", func(node *corev1.Node, uuid string) {
		byProviderID(node, uuid)
		node.Labels = map[string]string{zoneKey: "mine"}
	})
	require.NoError(t, z.labeler.labelAll(t.Context(), z.vc))
	z.awaitZone("node-1", "mine")
}

func TestLabelsWaitForTheRESTEndpointAndNothingElseDoes(t *testing.T) {
	z := newZoned(t)
	z.sim.SetRESTDown(true)
	z.add("node-1", byProviderID)
	require.ErrorContains(t, z.labeler.labelAll(t.Context(), z.vc), "REST")
	z.run(func(ctx context.Context) { z.labeler.Run(ctx, z.vc) })

	require.NoError(t, z.vc.Ready())
	disk, err := z.sim.AddDisk(simulator.DiskSpec{Name: "a"})
	require.NoError(t, err)
	_, err = z.vc.Attach(t.Context(), disk.ID, z.sim.VM("node-1").UUID, vsphere.Persistent)
	require.NoError(t, err)
	require.NoError(t, z.vc.Detach(t.Context(), disk.ID, z.sim.VM("node-1").UUID))

	z.sim.SetRESTDown(false)
	z.awaitZone("node-1", "a")
}

func TestAPasswordThatChangedUnderTheSessionLocksNoAccount(t *testing.T) {
	z := newZoned(t)
	z.eventually(func() bool { return z.vc.Ready() == nil })
	z.sim.SetPassword("rotated")
	z.add("node-1", byProviderID)
	for range 10 {
		require.ErrorContains(t, z.labeler.labelAll(t.Context(), z.vc), "refused the password")
	}
	assert.Equal(t, 1, z.sim.Counts().FailedLogins)
}

func TestTagsThatMakeNoLabelAreExplained(t *testing.T) {
	_, err := zoneLabels(map[string][]string{"zone": {"a", "b"}}, map[string]string{"zone": zoneKey})
	require.ErrorContains(t, err, "keep one")
	_, err = zoneLabels(map[string][]string{"zone": {"Zone A"}}, map[string]string{"zone": zoneKey})
	require.ErrorContains(t, err, "rename it")
}
