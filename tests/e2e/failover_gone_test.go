//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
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
	c, nodes := failoverLab(t, 3, "")
	t.Run("HA restarts the VM", func(t *testing.T) {
		t.Parallel()
		c, node := c.Sub(t), nodes[0]
		writer, host := c.databasesOn(node)[0], c.Sim.VM(node).Host
		require.NoError(t, c.Sim.KillHost(host))
		assert.Contains(t, c.WaitEvent(node, "FailoverHeldVMUnreachable").Message, host)
		c.WaitEvent(node, "NodeNotReady")
		c.requireKept(writer)

		require.NoError(t, c.Sim.RestartOnHost(node, c.Sim.VM(refuge).Host))
		c.requireRestarted(writer)
		c.waitRejoined(node)
		assert.Empty(t, c.failoverSteps(node))
	})

	for i, word := range [][]string{{"taint", "node", nodes[1], corev1.TaintNodeOutOfService + "=nodeshutdown:NoExecute"}, {"delete", "node", nodes[2]}} {
		t.Run("the VM leaves the inventory, then kubectl "+word[0], func(t *testing.T) {
			t.Parallel()
			c, node := c.Sub(t), nodes[1+i]
			writer, host := c.databasesOn(node)[0], c.Sim.VM(node).Host
			require.NoError(t, c.Sim.IsolateHost(host))
			require.NoError(t, c.Node(node).StopKubelet())
			c.WaitEvent(node, "FailoverHeldVMUnreachable")
			c.eachVM(c.Sim.Unregister, node)
			c.WaitEvent(node, "may still run there")
			assert.Equal(t, writer.Writer, c.WaitWriting(writer.Claim).Writer, "the VM does run on")
			assert.Empty(t, c.failoverSteps(node))

			c.Step("the operator cuts the host's power, and says so")
			require.NoError(t, c.Sim.KillHost(host))
			c.Kubectl(word...)
			c.requireMoved(writer)
		})
	}
}
