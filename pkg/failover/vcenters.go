package failover

import (
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover/internal/lists"
)

// severalVCenters is a VCenter that may stand for more than one.
type severalVCenters interface {
	// VCenterOf names the vCenter of a node's VM without a call, or gives "" if that is not known.
	VCenterOf(nodeID string) string
}

// inVCenterOf returns those of the nodes that are in the same vCenter as a VM, or all if that VM's is not known.
func (t *term) inVCenterOf(nodeID string, nodes []*corev1.Node) []*corev1.Node {
	vc, several := t.vc.(severalVCenters)
	if !several {
		return nodes
	}
	own := vc.VCenterOf(nodeID)
	near, _ := lists.Split(nodes, func(n *corev1.Node) bool { return own == "" || vc.VCenterOf(t.caches.nodeID(n.Name)) == own })
	return near
}

// powerOffTurn is one lock for each vCenter, so that a power-off which hangs in one holds up none in another.
func (t *term) powerOffTurn(nodeID string) *sync.Mutex {
	host := ""
	if vc, several := t.vc.(severalVCenters); several {
		host = vc.VCenterOf(nodeID)
	}
	turn, _ := t.poweringOff.LoadOrStore(host, new(sync.Mutex))
	return turn.(*sync.Mutex)
}
