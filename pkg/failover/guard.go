package failover

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

var _ vsphere.Guard = (*Controller)(nil)

// AllowAttach refuses to put a fenced disk back, which csi-attacher's periodic reconcile would ask for.
func (c *Controller) AllowAttach(ctx context.Context, nodeID, volumeID string) error {
	nodes, deleted, err := c.liveNodes(ctx, nodeID)
	if err != nil {
		return err
	}
	if len(nodes) == 0 && len(deleted) > 0 {
		return fmt.Errorf("node %s has been deleted, so its VM takes no volumes until kubelet registers it again", deleted[0])
	}
	for _, node := range nodes {
		r, err := readFence(node)
		if err != nil {
			return err
		}
		if r.hasVolume(volumeID) && r.NodeID == strings.ToLower(nodeID) {
			return fmt.Errorf("volume %s was fenced from node %s by failover; it can return once the node is Ready and has let go of it", volumeID, node.Name)
		}
	}
	return nil
}

// ConfirmGone asks for an operator's word on a VM that was last seen on a lost host, where it may still run.
func (c *Controller) ConfirmGone(ctx context.Context, nodeID string, lastSeenUnreachable bool) error {
	nodes, _, err := c.liveNodes(ctx, nodeID)
	if err != nil {
		return err
	}
	nodeID = strings.ToLower(nodeID)
	for _, node := range nodes {
		// Without the mark, another machine's Node is a new object: the old one was deleted.
		doubt := node.Annotations[UnreachableAnnotation] == nodeID || lastSeenUnreachable && !isAnotherMachine(node, nodeID)
		if r, _ := readFence(node); doubt && outOfServiceOwner(node, r) != theirs {
			return fmt.Errorf("the VM of node %[1]s was last seen on a lost host and may still run there; once that host is off, delete the Node or run `kubectl taint --overwrite node %[1]s %[2]s=%[3]s:NoExecute`",
				node.Name, corev1.TaintNodeOutOfService, outOfServiceValue)
		}
	}
	return nil
}

// liveNodes reads a VM's Nodes from the API server, since another replica may just have fenced them.
func (c *Controller) liveNodes(ctx context.Context, nodeID string) (nodes []*corev1.Node, deleted []string, err error) {
	synced := func(context.Context) (bool, error) { return c.caches.synced(), nil }
	if wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 30*time.Second, true, synced) != nil {
		return nil, nil, errors.New("the controller has not yet read the cluster's state from the API server; if this lasts, check its log and its RBAC")
	}
	for _, name := range c.caches.nodeNames(nodeID) {
		switch node, err := c.liveNode(ctx, name); {
		case err != nil:
			return nil, nil, err
		case node == nil:
			deleted = append(deleted, name)
		default:
			nodes = append(nodes, node)
		}
	}
	return nodes, deleted, nil
}
