package volume

import (
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/attach"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/fcd"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/placement"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/reconfig"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/serial"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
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
	Placer   *placement.Placer
	// CheckOthers returns nil if no VM of another vCenter holds the disk.
	CheckOthers func(context.Context, *inventory.Watch, *fcd.Disk) error
}

// Service makes, changes, lists and deletes volumes and their snapshots.
type Service struct {
	Deps
	copies        *serial.Limit[session.Ref]
	snapshotsOnVM *serial.Limit[session.Ref]
	snapshots     snapshotBook
}

// New returns the service. It works while the connection runs.
func New(deps Deps) *Service {
	return &Service{
		Deps:          deps,
		copies:        serial.NewLimit[session.Ref](maxCopies, "other copies from its datastore"),
		snapshotsOnVM: serial.NewLimit[session.Ref](1, "another snapshot on its VM"),
	}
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
