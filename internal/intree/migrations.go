package intree

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const (
	migrationsURL = "/apis/cns.vmware.com/v1alpha1/cnsvspherevolumemigrations"
	// The official driver no longer runs, so its objects change only when an administrator deletes one.
	migrationsLifetime = time.Minute
)

// Migrations reads the CnsVSphereVolumeMigration objects in which the official driver has noted each path's disk.
type Migrations struct {
	api rest.Interface

	mu   sync.Mutex
	list []migration
	read time.Time
}

type migration struct {
	Spec struct {
		Path string `json:"volumepath"`
		ID   string `json:"volumeid"`
	} `json:"spec"`
}

// NewMigrations reads through a client of any API group.
func NewMigrations(api rest.Interface) *Migrations { return &Migrations{api: api} }

// NotesOf returns a cluster's DiskOf, or nil for a driver that has not taken the official one's place, and may not read them.
func NotesOf(kube kubernetes.Interface, driver string) func(ctx context.Context, path string) (string, error) {
	if driver != takeover.DriverName {
		return nil
	}
	return NewMigrations(kube.Discovery().RESTClient()).DiskOf
}

// DiskOf returns the ID that is noted for a path, or "".
func (m *Migrations) DiskOf(ctx context.Context, path string) (string, error) {
	list, err := m.current(ctx)
	if err != nil {
		return "", fmt.Errorf("reading the CnsVSphereVolumeMigration objects, which may say that the disk from %s has moved: %w", path, err)
	}
	var ids []string
	for _, object := range list {
		// Asking both ways leaves out a delta's name, which may be another volume's.
		sameFile := vsphere.SameVMDK(object.Spec.Path, path) && vsphere.SameVMDK(path, object.Spec.Path)
		if id, ok := handle.Disk(object.Spec.ID); ok && sameFile && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	switch len(ids) {
	case 0:
		return "", nil
	case 1:
		return ids[0], nil
	}
	return "", fmt.Errorf("%w: CnsVSphereVolumeMigration objects give %s the disks %v; delete those that are wrong", vsphere.ErrRefused, path, ids)
}

func (m *Migrations) current(ctx context.Context) ([]migration, error) {
	m.mu.Lock()
	list, fresh := m.list, time.Since(m.read) < migrationsLifetime
	m.mu.Unlock()
	if fresh {
		return list, nil
	}
	var answer struct{ Items []migration }
	body, err := m.api.Get().AbsPath(migrationsURL).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	if err != nil && !apierrors.IsNotFound(err) { // most clusters lack the CRD
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.list, m.read = answer.Items, time.Now()
	return m.list, nil
}
