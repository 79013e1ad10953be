// Package fakekubelet calls a node plugin as kubelet does, with kubelet's paths, for tests that run without Kubernetes.
package fakekubelet

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/vmdk-csi/vmdk-csi/internal/filesystem"
)

// Block, given as a file system type, asks for a raw block volume.
const Block = "block"

// DriverName is the directory under which volumes are staged.
const DriverName = "csi.vmdk.dev"

// Kubelet is one node's. Replace Node after restarting the plugin.
type Kubelet struct {
	Node csi.NodeClient
	Dir  string
}

// Volume is a PersistentVolume that is attached to the node.
type Volume struct {
	kubelet        *Kubelet
	ID             string
	Capability     *csi.VolumeCapability
	PublishContext map[string]string
	// Attributes are the volume context. Without them it is a volume of unknown origin.
	Attributes map[string]string
}

// Volume describes a ReadWriteOnce volume.
func (k *Kubelet) Volume(diskUUID, fsType string, mountFlags ...string) *Volume {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: mountFlags}},
	}
	if fsType == Block {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return &Volume{kubelet: k, ID: "volume-" + diskUUID, Capability: capability, PublishContext: map[string]string{"diskUUID": diskUUID}}
}

// MadeBlank gives the volume the attribute of one that the controller made empty, and any more as pairs of key and value.
func (v *Volume) MadeBlank(more ...string) *Volume {
	v.Attributes = map[string]string{filesystem.BlankKey: v.ID}
	for pair := range slices.Chunk(more, 2) {
		v.Attributes[pair[0]] = pair[1]
	}
	return v
}

// StagingPath is where the volume is staged.
func (v *Volume) StagingPath() string {
	if v.Capability.GetBlock() != nil {
		return filepath.Join(v.kubelet.Dir, "plugins/kubernetes.io/csi/volumeDevices/staging", v.ID)
	}
	return filepath.Join(v.kubelet.Dir, "plugins/kubernetes.io/csi", DriverName, v.ID, "globalmount")
}

// TargetPath is where the volume is published for a pod.
func (v *Volume) TargetPath(pod string) string {
	if v.Capability.GetBlock() != nil {
		return filepath.Join(v.kubelet.Dir, "plugins/kubernetes.io/csi/volumeDevices/publish", v.ID, pod)
	}
	return filepath.Join(v.kubelet.Dir, "pods", pod, "volumes/kubernetes.io~csi", v.ID, "mount")
}

// Stage makes the staging directory, and calls NodeStageVolume.
func (v *Volume) Stage() error {
	if err := os.MkdirAll(v.StagingPath(), 0o750); err != nil && !os.IsExist(err) {
		return err
	}
	_, err := v.kubelet.Node.NodeStageVolume(context.Background(), &csi.NodeStageVolumeRequest{
		VolumeId: v.ID, PublishContext: v.PublishContext, StagingTargetPath: v.StagingPath(), VolumeCapability: v.Capability,
		VolumeContext: v.Attributes,
	})
	return err
}

// Publish makes the target's parent, and calls NodePublishVolume.
func (v *Volume) Publish(pod string) error { return v.publish(pod, false) }

// PublishReadOnly is Publish for a pod that asks for readOnly.
func (v *Volume) PublishReadOnly(pod string) error { return v.publish(pod, true) }

func (v *Volume) publish(pod string, readOnly bool) error {
	if err := os.MkdirAll(filepath.Dir(v.TargetPath(pod)), 0o750); err != nil {
		return err
	}
	_, err := v.kubelet.Node.NodePublishVolume(context.Background(), &csi.NodePublishVolumeRequest{
		VolumeId: v.ID, PublishContext: v.PublishContext, StagingTargetPath: v.StagingPath(), TargetPath: v.TargetPath(pod),
		VolumeCapability: v.Capability, Readonly: readOnly, VolumeContext: v.Attributes,
	})
	return err
}

// Unpublish calls NodeUnpublishVolume.
func (v *Volume) Unpublish(pod string) error {
	_, err := v.kubelet.Node.NodeUnpublishVolume(context.Background(), &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID, TargetPath: v.TargetPath(pod)})
	return err
}

// Unstage calls NodeUnstageVolume.
func (v *Volume) Unstage() error {
	_, err := v.kubelet.Node.NodeUnstageVolume(context.Background(), &csi.NodeUnstageVolumeRequest{VolumeId: v.ID, StagingTargetPath: v.StagingPath()})
	return err
}

// Expand calls NodeExpandVolume, and gives the capacity in its answer.
func (v *Volume) Expand(pod string, bytes int64) (int64, error) {
	answer, err := v.kubelet.Node.NodeExpandVolume(context.Background(), &csi.NodeExpandVolumeRequest{
		VolumeId: v.ID, VolumePath: v.TargetPath(pod), StagingTargetPath: v.StagingPath(), VolumeCapability: v.Capability,
		CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return answer.GetCapacityBytes(), err
}

// Stats calls NodeGetVolumeStats.
func (v *Volume) Stats(pod string) ([]*csi.VolumeUsage, error) {
	answer, err := v.kubelet.Node.NodeGetVolumeStats(context.Background(), &csi.NodeGetVolumeStatsRequest{VolumeId: v.ID, VolumePath: v.TargetPath(pod)})
	return answer.GetUsage(), err
}

// Health calls NodeGetVolumeHealth, and gives the reason of each problem.
func (v *Volume) Health(pod string) ([]string, error) {
	answer, err := v.kubelet.Node.NodeGetVolumeHealth(context.Background(), &csi.NodeGetVolumeHealthRequest{
		VolumeId: v.ID, VolumePublishPath: v.TargetPath(pod), StagingTargetPath: v.StagingPath(),
	})
	var reasons []string
	for _, entry := range answer.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, entry.GetReason())
	}
	return reasons, err
}
