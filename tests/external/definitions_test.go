package main

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
	"github.com/vmdk-csi/vmdk-csi/pkg/controller"
	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/pkg/node"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// A definition has the fields of the suite's format that we use. The suite itself ignores a misspelt
// field or capability, and then skips the specs for it.
type definition struct {
	StorageClass, SnapshotClass, VolumeAttributesClass struct{ FromExistingClassName string }

	DriverInfo struct {
		Name                                  string
		TestTags, TopologyKeys                []string
		SupportedSizeRange                    struct{ Min resource.Quantity }
		MaxFileSize                           int64
		SupportedFsType, SupportedMountOption sets.Set[string]
		Capabilities                          map[string]bool
		StressTestOptions                     struct{ NumPods, NumRestarts int }
		VolumeSnapshotStressTestOptions       struct{ NumPods, NumSnapshots int }
		VolumeModifyStressTestOptions         struct{ NumPods int }
	}
}

type values struct {
	Topology struct {
		Keys            []string
		StorageCapacity bool
	}
	StorageClasses, VolumeSnapshotClasses, VolumeAttributesClasses []class
}

type class struct {
	Name, VolumeBindingMode string
	Parameters              map[string]string
}

func readStrictly[T definition | values](t *testing.T, file string) (decoded T) {
	t.Helper()
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, yaml.UnmarshalStrict(data, &decoded), file)
	return decoded
}

func findClass(t *testing.T, classes []class, name string) class {
	t.Helper()
	i := slices.IndexFunc(classes, func(c class) bool { return c.Name == name })
	require.NotEqual(t, -1, i, "values.yaml makes no class %q", name)
	return classes[i]
}

func TestDefinitionsFitTheLab(t *testing.T) {
	chart := readStrictly[values](t, "values.yaml")
	assert.Equal(t, chart.Topology.Keys, readStrictly[definition](t, mainDefinition).DriverInfo.TopologyKeys)
	for _, file := range definitionFiles() {
		t.Run(file, func(t *testing.T) {
			d := readStrictly[definition](t, file)
			assert.Equal(t, driver.DefaultName, d.DriverInfo.Name)
			assert.Less(t, d.DriverInfo.MaxFileSize, d.DriverInfo.SupportedSizeRange.Min.Value())
			_, err := controller.CheckStorageClass(findClass(t, chart.StorageClasses, d.StorageClass.FromExistingClassName).Parameters)
			assert.NoError(t, err)
			if name := d.VolumeAttributesClass.FromExistingClassName; name != "" {
				findClass(t, chart.VolumeAttributesClasses, name)
			}
			for fs := range d.DriverInfo.SupportedFsType {
				_, err := controller.CheckStorageClass(map[string]string{"csi.storage.k8s.io/fstype": fs})
				assert.NoError(t, err)
			}
		})
	}
}

func TestEachVariantHasItsTagAndItsClass(t *testing.T) {
	for _, v := range variants {
		assert.Equal(t, []string{v.tag}, readStrictly[definition](t, v.file).DriverInfo.TestTags)
	}
	classOf := func(file string) class {
		return findClass(t, readStrictly[values](t, "values.yaml").StorageClasses, readStrictly[definition](t, file).StorageClass.FromExistingClassName)
	}
	assert.Equal(t, "xfs", classOf("driver-xfs.yaml").Parameters["csi.storage.k8s.io/fstype"])
	assert.Equal(t, "Immediate", classOf("driver-immediate.yaml").VolumeBindingMode)
}

func TestTheDriverAcceptsTheClassesForSnapshotsAndAttributes(t *testing.T) {
	chart, d := readStrictly[values](t, "values.yaml"), readStrictly[definition](t, mainDefinition)
	assert.Empty(t, findClass(t, chart.VolumeSnapshotClasses, d.SnapshotClass.FromExistingClassName).Parameters)
	service, volume := startController(t)
	_, err := service.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{
		VolumeId:          volume,
		MutableParameters: findClass(t, chart.VolumeAttributesClasses, d.VolumeAttributesClass.FromExistingClassName).Parameters,
	})
	assert.NoError(t, err)
}

func TestDefinitionsClaimExactlyWhatTheDriverHas(t *testing.T) {
	has := driverCapabilities(t)
	for _, file := range definitionFiles() {
		for name := range readStrictly[definition](t, file).DriverInfo.Capabilities {
			assert.True(t, has[name], "%s names %q, which the driver lacks or the suite does not know", file, name)
		}
	}
	claimed := readStrictly[definition](t, mainDefinition).DriverInfo.Capabilities
	for name := range has {
		assert.Equal(t, has[name], claimed[name], "whether driver.yaml claims %q", name)
	}
}

// driverCapabilities asks the driver about each capability that the suite knows.
func driverCapabilities(t *testing.T) map[string]bool {
	service, volume := startController(t)
	ofController, err := service.ControllerGetCapabilities(t.Context(), &csi.ControllerGetCapabilitiesRequest{})
	require.NoError(t, err)
	controllerHas := func(rpc csi.ControllerServiceCapability_RPC_Type) bool {
		return slices.ContainsFunc(ofController.GetCapabilities(), func(c *csi.ControllerServiceCapability) bool { return c.GetRpc().GetType() == rpc })
	}
	ofNode, err := new(node.Service).NodeGetCapabilities(t.Context(), &csi.NodeGetCapabilitiesRequest{})
	require.NoError(t, err)
	nodeHas := func(rpc csi.NodeServiceCapability_RPC_Type) bool {
		return slices.ContainsFunc(ofNode.GetCapabilities(), func(c *csi.NodeServiceCapability) bool { return c.GetRpc().GetType() == rpc })
	}
	servesBlock := func(mode csi.VolumeCapability_AccessMode_Mode) bool {
		answer, err := service.ValidateVolumeCapabilities(t.Context(), &csi.ValidateVolumeCapabilitiesRequest{
			VolumeId: volume,
			VolumeCapabilities: []*csi.VolumeCapability{{
				AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
			}},
		})
		require.NoError(t, err)
		return answer.GetConfirmed() != nil
	}
	topology := readStrictly[values](t, "values.yaml").Topology
	return map[string]bool{
		"block":               servesBlock(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER),
		"multipods":           servesBlock(csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER),
		"readWriteOncePod":    servesBlock(csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER),
		"capReadOnlyMany":     servesBlock(csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY),
		"RWX":                 servesBlock(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER),
		"persistence":         controllerHas(csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME),
		"snapshotDataSource":  controllerHas(csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT),
		"pvcDataSource":       controllerHas(csi.ControllerServiceCapability_RPC_CLONE_VOLUME),
		"controllerExpansion": controllerHas(csi.ControllerServiceCapability_RPC_EXPAND_VOLUME),
		"offlineExpansion":    controllerHas(csi.ControllerServiceCapability_RPC_EXPAND_VOLUME),
		"capacity":            controllerHas(csi.ControllerServiceCapability_RPC_GET_CAPACITY) && topology.StorageCapacity,
		"nodeExpansion":       nodeHas(csi.NodeServiceCapability_RPC_EXPAND_VOLUME),
		"onlineExpansion":     nodeHas(csi.NodeServiceCapability_RPC_EXPAND_VOLUME),
		"volumeMountGroup":    nodeHas(csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP),
		"volumeLimits":        node.DefaultMaxVolumes > 0,
		"topology":            len(topology.Keys) > 0,
		// CSI has no word for these, so only their specs can check them.
		"exec": true, "fsGroup": true, "multiplePVsSameID": true,
	}
}

// startController returns the controller for the lab's vCenter, and the ID of a volume there.
func startController(t *testing.T) (csi.ControllerServer, string) {
	o := labOptions().Simulator
	o.TaskLatency, o.Nodes = 0, 1
	sim := simulator.New(t, o)
	settings, err := config.Load(sim.ConfigFile())
	require.NoError(t, err)
	vc := vsphere.New(settings, vsphere.Options{})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { vc.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	disk, err := sim.AddDisk(simulator.DiskSpec{Name: "volume"})
	require.NoError(t, err)
	return controller.New(vc, controller.Options{}), disk.ID
}
