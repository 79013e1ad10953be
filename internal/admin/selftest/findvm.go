package selftest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/survey"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/text"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// findVM returns the VM that a Node's name, a BIOS UUID or a VM's name means, and the host of its vCenter.
func findVM(ctx context.Context, in *admin.Installation, all admin.VCenters, name string) (_ vsphere.VMSetup, host string, _ error) {
	// The self-test works without Kubernetes. If the Nodes cannot be listed, the name is taken for a VM's.
	o, _ := survey.ReadObjects(ctx, in)
	if at := slices.IndexFunc(o.Nodes, func(n corev1.Node) bool { return n.Name == name }); at >= 0 {
		node := survey.ReadNode(ctx, all, o, o.Nodes[at])
		return node.VM, node.VCenter, node.Err
	}
	vm, host, err := survey.FindVM(ctx, all, name)
	if !errors.Is(err, vsphere.ErrVMNotFound) && !errors.Is(err, admin.ErrDown) {
		return vm, host, err
	}
	// Names often repeat between vCenters, so this takes an answer from each.
	const remedy = "give a Node's name or the BIOS UUID of a VM"
	found, denied, failed := admin.Ask(all, func(v admin.VCenter) (string, error) { return v.NodeIDOf(ctx, name) }).Sort(vsphere.ErrVMNotFound)
	switch {
	case failed.ErrOf(admin.ErrDown) != nil:
		return vm, "", fmt.Errorf("%w; %s in another", failed.Err(), remedy)
	case len(failed) > 0:
		return vm, "", failed.Err()
	case len(found) == 0:
		return vm, "", denied.Err()
	case len(found) > 1:
		return vm, "", fmt.Errorf("the vCenters %s each have a VM named %q; %s", text.Some(found.Hosts()), name, remedy)
	}
	return survey.FindVM(ctx, all, found[0].Value)
}
