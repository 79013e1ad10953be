package inventory

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/worker"
)

const (
	// maxLookUps leaves room for detaches while the first attach waits for every node to be looked up.
	maxLookUps = 32
	// lookUpPatience is how long one node's look-up may hold up the work on other nodes.
	lookUpPatience = 2 * time.Second
)

// All returns the VM of every node that has one. A node whose VM is missing or ambiguous
// is left out, so that it cannot hold up the others.
//
// A node whose look-up fails or hangs cannot be left out, since it may hold any disk. It is found in the
// list of all VMs instead, which costs more.
func (n *Nodes) All(ctx context.Context) ([]*VM, error) {
	if err := n.FindEach(ctx, n.unknown()); err != nil {
		return nil, err
	}
	return n.VMs(), nil
}

// FindEach watches the VM of each of these nodes that has one, as All does.
func (n *Nodes) FindEach(ctx context.Context, nodeIDs []string) error {
	err := worker.Each(ctx, maxLookUps, nodeIDs, func(ctx context.Context, id string) error {
		ctx, cancel := context.WithTimeout(ctx, lookUpPatience)
		defer cancel()
		_, err := n.Find(ctx, id, Forever)
		return unlessAnswered(err)
	})
	if err != nil && ctx.Err() == nil {
		klog.InfoS("Looking for nodes in the list of all VMs, since a look-up has failed or is slow", "cause", err)
		return n.findInList(ctx, n.unknownOf(nodeIDs))
	}
	return err
}

// unknown returns the IDs of the nodes that need a look-up.
func (n *Nodes) unknown() []string {
	list := n.w.History.nodeIDs
	if n.AreListed() {
		list = n.list
	}
	return n.unknownOf(list())
}

func (n *Nodes) unknownOf(nodeIDs []string) (ids []string) {
	for _, id := range nodeIDs {
		id = strings.ToLower(id)
		if _, known, _ := n.known(id, Forever); !known {
			ids = append(ids, id)
		}
	}
	return ids
}

// unlessAnswered drops the errors that are vCenter's answer to a look-up.
func unlessAnswered(err error) error {
	if errors.Is(err, model.ErrVMNotFound) || errors.Is(err, model.ErrAmbiguous) {
		return nil
	}
	return err
}

func (n *Nodes) findInList(ctx context.Context, nodeIDs []string) error {
	byUUID, err := share(ctx, n, "every VM", n.listVMs)
	if err != nil {
		return err
	}
	return worker.Each(ctx, maxLookUps, nodeIDs, func(ctx context.Context, id string) error {
		vm, err := n.onlyVM(ctx, id, byUUID[id])
		if errors.Is(err, model.ErrVMNotFound) && len(byUUID[withheldUUID]) > 0 {
			return model.Errorf(model.ErrUnavailable, "the look-up of node %s has failed, and it may be VM %s, whose UUID vCenter withholds", id, byUUID[withheldUUID][0].Value)
		}
		_, err = n.adopt(ctx, id, nodeLookup{vm: vm, err: err, fromList: true})
		return unlessAnswered(err)
	})
}

// withheldUUID stands in for a UUID that vCenter failed to give.
const withheldUUID = "withheld"

// listVMs returns every VM that the account sees, by BIOS UUID.
func (n *Nodes) listVMs(ctx context.Context) (map[string][]session.Ref, error) {
	objects, err := n.w.EveryVM(ctx, "config.uuid")
	byUUID := map[string][]session.Ref{}
	for _, object := range objects {
		uuid := strings.ToLower(session.ValueOf[string](object, "config.uuid"))
		if len(object.MissingSet) > 0 {
			uuid = withheldUUID
		}
		byUUID[uuid] = append(byUUID[uuid], object.Obj)
	}
	return byUUID, err
}
