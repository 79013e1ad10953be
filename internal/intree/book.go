// Package intree turns the VMDK paths by which Kubernetes names in-tree volumes into the IDs of First Class
// Disks. The CSI handlers and failover do that first, so all below them knows and locks a disk by its ID alone.
package intree

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// VCenter is the part of vsphere.Client that knows paths.
type VCenter interface {
	FindPath(ctx context.Context, path string) (vsphere.PathTarget, error)
	AdoptPath(ctx context.Context, path, volumeID string) (string, error)
	DetachPath(ctx context.Context, path, nodeID string) error
}

// Book remembers which disk each path stands for. It holds only what is recorded on the disks, so every
// replica comes to the same answers. The zero Book knows no cluster.
type Book struct {
	// migrated gives the ID that the official driver has noted for a path, or "". It may be nil.
	migrated func(ctx context.Context, path string) (string, error)
	cluster  *watch // nil without Kubernetes

	mu  sync.Mutex
	ids map[string]string // by path, as Kubernetes spells it
}

// Known returns the disk that a path stands for, or "" if it has not been resolved. It makes no call.
func (b *Book) Known(path string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ids[path]
}

// All returns the disk of each path that has been resolved.
func (b *Book) All() map[string]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.ids)
}

// PathsByDisk returns the resolved paths of each disk, in order.
func (b *Book) PathsByDisk() map[string][]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	paths := map[string][]string{}
	for path, id := range b.ids {
		paths[id] = append(paths[id], path)
		slices.Sort(paths[id])
	}
	return paths
}

func (b *Book) note(path, id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ids == nil {
		b.ids = map[string]string{}
	}
	if b.ids[path] != id {
		klog.V(2).InfoS("Resolved an in-tree volume", "path", path, "volume", id)
	}
	b.ids[path] = id
}

func (b *Book) forget(path string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.ids, path)
}

// Resolve returns the disk that a path stands for, and registers it if need be. That disk may be gone by now.
// Its error is never proof that it is.
func (b *Book) Resolve(ctx context.Context, vc VCenter, path string) (string, error) {
	if id := b.Known(path); id != "" {
		return id, nil
	}
	if found, err := b.recall(ctx, vc, path); found.Recorded || err != nil {
		return found.ID, err
	}
	return b.adopt(ctx, vc, path, "")
}

// recall looks for the disk that this driver or the official one has taken a path for before. If neither has,
// its answer is not Recorded, and describes the file at the path.
func (b *Book) recall(ctx context.Context, vc VCenter, path string) (none vsphere.PathTarget, _ error) {
	found, findErr := vc.FindPath(ctx, path)
	if found.Recorded {
		b.note(path, found.ID)
		return found, nil
	}
	if b.migrated == nil || (findErr != nil && !errors.Is(findErr, vsphere.ErrVolumeNotFound)) {
		return found, findErr
	}
	id, err := b.migrated(ctx, path)
	switch {
	case err != nil:
		return none, err
	case id == "":
		return found, findErr
	}
	switch _, err := b.adopt(ctx, vc, path, id); {
	case err == nil:
	case !errors.Is(err, vsphere.ErrVolumeNotFound):
		return none, err
	case findErr == nil: // the file may be that disk, which has lost its ID, or a stranger
		return none, fmt.Errorf("%w: a CnsVSphereVolumeMigration gives %s the disk %s, which is gone, and yet a file is at that path; if it is this volume, delete that object", vsphere.ErrRefused, path, id)
	}
	return vsphere.PathTarget{ID: id, Recorded: true}, nil
}

func (b *Book) adopt(ctx context.Context, vc VCenter, path, id string) (string, error) {
	id, err := vc.AdoptPath(ctx, path, id)
	if err != nil {
		return "", err
	}
	b.note(path, id)
	return id, nil
}

// Bind makes the path of a new disk stand for it, before a PersistentVolume keeps nothing but that path.
func (b *Book) Bind(ctx context.Context, vc VCenter, path, id string) error {
	if other := b.Known(path); other != "" && other != id {
		return fmt.Errorf("the new disk %s is at %s, which still stands for the disk %s that has moved from there; move the new one with Storage vMotion", id, path, other)
	}
	_, err := b.adopt(ctx, vc, path, id)
	return err
}

// ResolveForDetach is Resolve, but takes a file that cannot be adopted off the node's VM by its name, and
// then returns "". The in-tree plugin attached such files.
func (b *Book) ResolveForDetach(ctx context.Context, vc VCenter, path, nodeID string) (string, error) {
	if id := b.Known(path); id != "" {
		return id, nil
	}
	found, err := b.recall(ctx, vc, path)
	if found.Recorded || err != nil {
		return found.ID, err
	}
	id, cause := b.adopt(ctx, vc, path, "")
	if cause == nil || nodeID == "" {
		return id, cause
	}
	if err := b.CheckSoleUser(ctx, vc, path, found.ID, nodeID); err != nil {
		return "", err
	}
	klog.InfoS("Detaching an in-tree volume by its file's name", "path", path, "node", nodeID, "cause", cause)
	return "", vc.DetachPath(ctx, path, nodeID)
}
