package e2e

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// Disks lists the disks that the driver has made for claims in the test's namespace.
func (c *Cluster) Disks() []simulator.Disk {
	return slices.DeleteFunc(c.VCenters.Disks(), func(d simulator.Disk) bool { return d.Metadata["csi.vmdk.dev/pvc-namespace"] != c.Namespace })
}

// Attachments lists the VolumeAttachments of the volumes that are or were bound to claims in the test's namespace.
func (c *Cluster) Attachments() []storagev1.VolumeAttachment {
	c.T.Helper()
	attachments, err := c.Client.StorageV1().VolumeAttachments().List(c.Context(), metav1.ListOptions{})
	require.NoError(c.T, err)
	volumes, err := c.Client.CoreV1().PersistentVolumes().List(c.Context(), metav1.ListOptions{})
	require.NoError(c.T, err)
	ours := map[string]bool{}
	for _, pv := range volumes.Items {
		ours[pv.Name] = pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.Namespace == c.Namespace
	}
	return slices.DeleteFunc(attachments.Items, func(a storagev1.VolumeAttachment) bool {
		return !ours[ptr.Deref(a.Spec.Source.PersistentVolumeName, "")]
	})
}

// WaitDetached waits until Attachments is empty and no VM lists one of Disks.
func (c *Cluster) WaitDetached() {
	c.T.Helper()
	c.Eventually("the volumes are detached", func() error {
		left := c.Attachments()
		errs := []error{Expect(len(left) == 0, "%d VolumeAttachments are left", len(left))}
		for _, disk := range c.Disks() {
			errs = append(errs, Expect(len(disk.Holders) == 0, "%s is on %s", disk.Name, disk.Holders))
		}
		return errors.Join(errs...)
	})
}

// WaitNoOrphans waits until a node holds no directory of a pod that Kubernetes no longer has there,
// and nothing for volumes that its VM no longer has.
func (c *Cluster) WaitNoOrphans(name string) {
	c.T.Helper()
	node := c.Node(name)
	kubelet := os.DirFS(node.Path("/var/lib/kubelet"))
	c.Eventually(name+" is free of orphans", func() error {
		pods, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(c.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
		if err != nil {
			return err
		}
		live := map[string]bool{}
		for _, pod := range pods.Items {
			live[string(pod.UID)] = true
		}
		dirs, err := fs.ReadDir(kubelet, "pods")
		errs := []error{err}
		for _, dir := range dirs {
			errs = append(errs, Expect(live[dir.Name()], "the directory of pod %s is left", dir.Name()))
		}
		mounts, err := node.Mounts()
		errs = append(errs, err)
		disks := len(c.VCenters.VM(name).Disks)
		for _, m := range mounts {
			if rest, ok := strings.CutPrefix(m.MountPoint, "/var/lib/kubelet/pods/"); ok {
				uid, _, _ := strings.Cut(rest, "/")
				errs = append(errs, Expect(live[uid], "%s is still mounted", m.MountPoint))
			} else if strings.HasPrefix(m.MountPoint, "/var/lib/kubelet/plugins/") {
				errs = append(errs, Expect(disks > 0, "%s is still mounted", m.MountPoint))
			}
		}
		staged, err := fs.Glob(kubelet, "plugins/kubernetes.io/csi/*/*/globalmount")
		errs = append(errs, err, Expect(len(staged) <= disks, "the VM has %d disks, and these are staged: %q", disks, staged))
		return errors.Join(errs...)
	})
}
