package attach

import (
	"context"
	"fmt"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/vmdk-csi/vmdk-csi/internal/lastcheck"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// powerSwitch is one of the two changes of a VM's power.
type powerSwitch struct {
	word, task string
	reaches    model.VMState
	start      func(w *inventory.Watch, vm session.Ref) (task session.Ref, _ error)
}

// PowerOff cuts the power of a node's VM, and returns nil once vCenter shows it off.
func (svc *Service) PowerOff(ctx context.Context, nodeID string) error {
	return svc.switchPower(ctx, nodeID, powerSwitch{"off", "PowerOffVM", model.VMPoweredOff, func(w *inventory.Watch, vm session.Ref) (session.Ref, error) {
		res, err := methods.PowerOffVM_Task(ctx, w.Vim, &types.PowerOffVM_Task{This: vm})
		if err != nil {
			return session.Ref{}, err
		}
		return res.Returnval, nil
	}})
}

// PowerOn starts a node's VM, and returns nil once vCenter shows it running.
func (svc *Service) PowerOn(ctx context.Context, nodeID string) error {
	return svc.switchPower(ctx, nodeID, powerSwitch{"on", "PowerOnVM", model.VMRunning, func(w *inventory.Watch, vm session.Ref) (session.Ref, error) {
		res, err := methods.PowerOnVM_Task(ctx, w.Vim, &types.PowerOnVM_Task{This: vm})
		if err != nil {
			return session.Ref{}, err
		}
		return res.Returnval, nil
	}})
}

func (svc *Service) switchPower(ctx context.Context, nodeID string, s powerSwitch) error {
	c, m, err := svc.beginOnNode(ctx, nodeID)
	if err != nil || m.State() == s.reaches {
		return err
	}
	if m.State() == model.VMUnreachable {
		return inventory.UnreachableError(m, c.w.NameOf(m.Host), "cannot power "+s.word)
	}
	if err := lastcheck.Run(ctx); err != nil {
		return err
	}
	_, err = svc.Tasks.Run(ctx, s.task, func() (session.Ref, error) { return s.start(c.w, m.Ref) })
	if _, after, readErr := svc.beginOnNode(ctx, nodeID); readErr == nil && after.State() == s.reaches {
		return nil
	}
	if err == nil {
		return model.Errorf(model.ErrUnavailable, "VM %s was powered %s, but vCenter does not show it so", m.Name, s.word)
	}
	return fmt.Errorf("powering %s VM %s: %w", s.word, m.Name, err)
}
