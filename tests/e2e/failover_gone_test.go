//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
)

func TestVMDeleted(t *testing.T) {
	orders := []string{"node csinode vm", "node vm csinode", "csinode node vm", "csinode vm node", "vm node csinode", "vm csinode node"}
	c, nodes := failoverLab(t, len(orders), "")
	writers := c.databasesOn(nodes...)
	for round := range 3 {
		c.Step("deleting object %d of each order", round+1)
		for i, order := range orders {
			if kind := strings.Fields(order)[round]; kind == "vm" {
				c.eachVM(c.Sim.Destroy, nodes[i])
			} else {
				// The garbage collector deletes a CSINode after its Node.
				c.Kubectl("delete", "--ignore-not-found", kind, nodes[i])
			}
		}
		if round == 0 {
			c.killController()
		}
	}
	c.requireMoved(writers...)
	c.Eventually("only the new VolumeAttachments are left", func() error {
		all := c.Attachments()
		return Expect(len(all) == len(writers), "there are %d", len(all))
	})
}

func TestHostLost(t *testing.T) {
	c, nodes := failoverLab(t, 2, "")
	// vanish takes a VM out of the inventory while it runs on an isolated host.
	vanish := func(c *Cluster, node string) (writer Report, host string) {
		writer, host = c.databasesOn(node)[0], c.Sim.VM(node).Host
		require.NoError(c.T, c.Sim.IsolateHost(host))
		require.NoError(c.T, c.Node(node).StopKubelet())
		c.WaitEvent(node, "FailoverHeldVMUnreachable")
		c.eachVM(c.Sim.Unregister, node)
		c.WaitEvent(node, "may still run there")
		assert.Equal(c.T, writer.Writer, c.WaitWriting(writer.Claim).Writer, "the VM does run on")
		assert.Empty(c.T, c.failoverSteps(node))
		return writer, host
	}

	t.Run("the VM leaves the inventory, and the operator taints the Node", func(t *testing.T) {
		t.Parallel()
		c, node := c.Sub(t), nodes[0]
		writer, host := vanish(c, node)
		require.NoError(t, c.Sim.KillHost(host))
		c.Kubectl("taint", "node", node, outOfServiceTaint)
		c.requireMoved(writer)
	})

	t.Run("the VM leaves the inventory, the Node is deleted, and the operator annotates the attachment", func(t *testing.T) {
		t.Parallel()
		c, node := c.Sub(t), nodes[1]
		writer, host := vanish(c, node)
		attachment := c.Attachments()[0].Name

		c.Step("deleting the Node, as a cloud provider does")
		c.Kubectl("delete", "node", node)
		c.Eventually("Kubernetes has replaced the deleted Node's pod", func() error {
			pods := c.Pods("db-" + node)
			return Expect(len(pods) == 1 && pods[0].Spec.NodeName == refuge, "it has not")
		})
		require.True(t, slices.ContainsFunc(c.Attachments(), func(a storagev1.VolumeAttachment) bool { return a.Name == attachment }),
			"the volume was taken from a VM that still writes to it")
		assert.Equal(t, writer.Writer, c.WaitWriting(writer.Claim).Writer)

		c.Step("the operator cuts the host's power, and says so")
		require.NoError(t, c.Sim.KillHost(host))
		c.Kubectl("annotate", "volumeattachment", attachment, "csi.vmdk.dev/vm-off=true")
		c.requireMoved(writer)
	})
}
