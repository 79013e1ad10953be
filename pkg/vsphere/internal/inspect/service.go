package inspect

import (
	"context"
	"sync"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/attach"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/task"
)

// Deps are what the service is built on.
type Deps struct {
	Conn     *inventory.Connection
	Ops      *serial.Operations
	Tasks    *task.Registry
	Store    *fcd.Store
	Queues   *reconfig.Queues
	Attacher *attach.Service
}

// Service answers the administration commands.
type Service struct {
	Deps

	// lastPaths has, by ID, the path of each disk that was read while the catalog lacked it. A takeover registers
	// disks faster than the catalog learns of them, and would otherwise read them all for each path.
	lastPaths sync.Map

	mu sync.Mutex
	// registered are the disks that RegisterDisk has given their IDs.
	registered []string
}

// New returns the service. It works while the connection runs.
func New(deps Deps) *Service {
	return &Service{Deps: deps}
}

// call is the service during one call, whose steps all read the same watch.
type call struct {
	*Service
	w     *inventory.Watch
	disks *fcd.Disks
	query *attach.Query
}

// begin starts a call on the live watch.
func (svc *Service) begin(ctx context.Context) (*call, error) {
	w, err := svc.Conn.Connected(ctx)
	if err != nil {
		return nil, err
	}
	return &call{Service: svc, w: w, disks: svc.Store.On(w), query: svc.Attacher.QueryOn(w)}, nil
}

// beginOnNode also reads a node's VM, once its tasks have ended.
func (svc *Service) beginOnNode(ctx context.Context, nodeID string) (*call, *inventory.VM, error) {
	c, err := svc.begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	m, err := c.w.Nodes.Settled(ctx, nodeID)
	return c, m, err
}
