package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// comparisonLifetime is how long a running VM is trusted to be the only one with its UUID, as within one vCenter.
const comparisonLifetime = 5 * time.Minute

// recency says how new the word on a node's vCenter must be.
type recency int

const (
	// watched takes the one claimant's word, and waits for no vCenter that is reconnecting.
	watched recency = iota
	// forChange asks the others too, unless the VM runs and they have lately denied having it.
	forChange
	// afresh always asks the others.
	afresh
)

// site is where a node's VM is.
type site struct {
	*member
	vm vsphere.VM
	// unheard is the error of a vCenter that may have a second VM with the UUID, or nil.
	unheard error
}

func (f *Fleet) claimantsOfNode(nodeID string) []*member {
	return where(f.all(), func(m *member) bool { return m.claimsNode(nodeID) })
}

// nodesOf lists the nodes that a vCenter should look for, which spares it those that are known to be in another.
func (f *Fleet) nodesOf(m *member) []string {
	others := without(f.all(), m)
	return slices.DeleteFunc(slices.Clone(f.options.Nodes()), func(id string) bool {
		id = strings.ToLower(id)
		return slices.ContainsFunc(others, func(other *member) bool { return other.claimsNode(id) }) && !m.claimsNode(id)
	})
}

// findNode returns the one vCenter that has a node's VM. ErrVMNotFound means that every vCenter has denied having it.
func (f *Fleet) findNode(ctx context.Context, nodeID string, need recency) (site, error) {
	nodeID = strings.ToLower(nodeID)
	claimants := f.claimantsOfNode(nodeID)
	if len(claimants) == 1 && need != afresh {
		m := claimants[0]
		vm, err := m.readVM(ctx, nodeID, need)
		switch {
		case errors.Is(err, vsphere.ErrVMNotFound):
		case err != nil:
			return site{}, m.blame(err)
		case need == watched, vm.State == vsphere.VMRunning && f.comparedLately(nodeID):
			return site{member: m, vm: vm}, nil
		}
	}
	answers := question[vsphere.VM]{needed: claimants, call: func(ctx context.Context, m *member) (vsphere.VM, error) {
		return m.readVM(ctx, nodeID, need)
	}}.ask(ctx, f.all())
	return f.judgeNode(nodeID, answers)
}

// readVM looks a node up, unless the watch has its VM or the watch's word is enough.
func (m *member) readVM(ctx context.Context, nodeID string, need recency) (vsphere.VM, error) {
	if need == watched {
		brief, cancel := m.briefly(ctx)
		defer cancel()
		vm, err := m.VM(brief, nodeID)
		if err != nil && brief.Err() != nil && ctx.Err() == nil {
			err = errorf(vsphere.ErrUnavailable, "still connecting to vCenter %s", m.host())
		}
		return vm, err
	}
	if m.claimsNode(nodeID) {
		if vm, err := m.VM(ctx, nodeID); !errors.Is(err, vsphere.ErrVMNotFound) {
			return vm, err
		}
	}
	return m.LookUp(ctx, nodeID)
}

func (f *Fleet) comparedLately(nodeID string) bool {
	stored, _ := f.compared.Load(nodeID)
	at, _ := stored.(time.Time)
	return time.Since(at) < comparisonLifetime
}

func (f *Fleet) judgeNode(nodeID string, answers []answer[vsphere.VM]) (site, error) {
	f.compared.Delete(nodeID)
	found, denied, silent := sortOut(answers, vsphere.ErrVMNotFound)
	for _, a := range silent {
		switch {
		case errors.Is(a.err, vsphere.ErrAmbiguous):
			return site{}, a.err
		case a.from.claimsNode(nodeID):
			return site{}, errorf(vsphere.ErrUnavailable, "the VM of node %s was last seen in a vCenter that cannot be asked: %v", nodeID, a.err)
		}
	}
	switch {
	case len(found) > 1:
		return site{}, errorf(vsphere.ErrAmbiguous, "the vCenters %s each have a VM with the BIOS UUID %s; unless it is moving between them, give the one that is not the node another UUID, or remove it from the inventory", hosts(senders(found)), nodeID)
	case len(found) == 0 && len(silent) > 0:
		return site{}, errorf(vsphere.ErrUnavailable, "the VM of node %s may be in a vCenter that cannot be asked: %v", nodeID, silent[0].err)
	case len(found) == 0:
		return site{}, errorf(vsphere.ErrVMNotFound, "the vCenters %s show no VM with the BIOS UUID %s; if the VM exists, give the driver's account its role on it", hosts(senders(denied)), nodeID)
	}
	at := site{member: found[0].from, vm: found[0].value}
	for _, a := range denied {
		if err := at.takeOver(nodeID, a.from); err != nil {
			return site{}, err
		}
	}
	if len(silent) > 0 {
		at.unheard = silent[0].err
	} else {
		f.compared.Store(nodeID, time.Now())
	}
	return at, nil
}

// takeOver ends the claim of a vCenter that no longer has the VM. A VM that left a lost host may have been registered
// anew while its original runs on, so that the copy's being off would prove nothing.
func (at site) takeOver(nodeID string, former *member) error {
	last, claims := former.LastSaw(nodeID)
	switch {
	case !claims:
		return nil
	case last == vsphere.VMUnreachable && at.vm.State != vsphere.VMRunning:
		return errorf(vsphere.ErrUnavailable, "VM %s is %s in vCenter %s, but was last seen on a lost host of vCenter %s and may still run there; once that host is off, power the VM on, or remove it from the inventory", at.vm.Name, at.vm.State, at.host(), former.host())
	}
	klog.InfoS("A node's VM is now in another vCenter", "node", nodeID, "vm", at.vm.Name, "from", former.host(), "to", at.host())
	former.ForgetNode(nodeID)
	return nil
}
