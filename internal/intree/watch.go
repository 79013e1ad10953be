package intree

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/handle"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// This file keeps the book in step with the cluster, so that a disk is protected, and its path recorded,
// before a VM's deletion or Storage vMotion can come.

const (
	byPath = "intree-path"
	byNode = "intree-node"

	workers = 4
	// turnLimit frees a worker from a disk whose VM is busy. A registration that has begun goes on.
	turnLimit = time.Minute
	// The first look-up of a path is costly, and old clusters have many that lead nowhere.
	firstRetry, lastRetry = time.Second, 10 * time.Minute
	// attacherSilence is well over the minute between csi-attacher's lists.
	attacherSilence = 3 * time.Minute
)

type watch struct {
	driver      string
	volumes     corelisters.PersistentVolumeLister
	attachments cache.Indexer
	namers      []cache.Indexer // of the objects that name paths
	queue       workqueue.TypedRateLimitingInterface[string]
	lastList    atomic.Int64 // in Unix seconds
}

// New returns a book that follows a cluster's paths while Run runs. The caller starts the factory afterwards.
// migrated, if not nil, is from NotesOf.
func New(factory informers.SharedInformerFactory, driver string, migrated func(ctx context.Context, path string) (string, error)) (*Book, error) {
	core, attachments := factory.Core().V1(), factory.Storage().V1().VolumeAttachments().Informer()
	w := &watch{
		driver: driver, volumes: core.PersistentVolumes().Lister(), attachments: attachments.GetIndexer(),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry)),
	}
	b := &Book{migrated: migrated, cluster: w}
	errs := []error{attachments.AddIndexers(cache.Indexers{byNode: w.publishedTo})}
	for _, informer := range []cache.SharedIndexInformer{core.PersistentVolumes().Informer(), core.Pods().Informer(), attachments} {
		w.namers = append(w.namers, informer.GetIndexer())
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: w.enqueue, UpdateFunc: w.updated, DeleteFunc: b.deleted})
		errs = append(errs, err, informer.AddIndexers(cache.Indexers{byPath: func(object any) ([]string, error) { return w.pathsIn(object), nil }}))
	}
	return b, errors.Join(errs...)
}

// pathsIn returns the paths that an object names by itself.
func (w *watch) pathsIn(object any) (handles []string) {
	switch o := object.(type) {
	case *corev1.PersistentVolume:
		handles = append(handles, cluster.HandleOf(&o.Spec, w.driver))
	case *storagev1.VolumeAttachment:
		handles = append(handles, cluster.HandleOf(o.Spec.Source.InlineVolumeSpec, w.driver))
	case *corev1.Pod:
		for _, v := range o.Spec.Volumes {
			handles = append(handles, cluster.InTreeHandle(v.VsphereVolume, w.driver))
		}
	}
	return slices.DeleteFunc(handles, func(h string) bool { return !handle.IsPath(h) })
}

func (w *watch) publishedTo(object any) ([]string, error) {
	if va, ok := object.(*storagev1.VolumeAttachment); ok && va.Spec.Attacher == w.driver {
		return []string{strings.ToLower(va.Annotations[cluster.AttacherNodeID])}, nil
	}
	return nil, nil
}

func (w *watch) enqueue(object any) {
	for _, path := range w.pathsIn(object) {
		w.queue.Add(path)
	}
}

// updated looks a path up again once it is attached, since the replica that did that has the last word on it.
func (w *watch) updated(before, after any) {
	if va, ok := after.(*storagev1.VolumeAttachment); ok && va.Status.Attached && !before.(*storagev1.VolumeAttachment).Status.Attached {
		if h := cluster.AttachedHandle(va, w.volumes, w.driver); handle.IsPath(h) {
			w.queue.Add(h)
		}
	}
}

func (b *Book) deleted(object any) {
	if last, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = last.Obj
	}
	// The next PersistentVolume with this path may be there already, and mean another disk.
	if pv, ok := object.(*corev1.PersistentVolume); ok {
		b.forget(cluster.HandleOf(&pv.Spec, b.cluster.driver))
	}
	b.cluster.enqueue(object)
}

func (w *watch) isNamed(path string) bool {
	return slices.ContainsFunc(w.namers, func(objects cache.Indexer) bool {
		keys, _ := objects.IndexKeys(byPath, path) // fails only for an index that was never added
		return len(keys) > 0
	})
}

// NoteList tells the book that csi-attacher has listed the volumes. The replica that it asks sends the attaches, and
// so is the one that can hold them back for a registration. The others register nothing unasked.
func (b *Book) NoteList() {
	w := b.cluster
	if w == nil {
		return
	}
	was := w.servesAttacher()
	if w.lastList.Store(time.Now().Unix()); was {
		return
	}
	for _, objects := range w.namers {
		for _, path := range objects.ListIndexFuncValues(byPath) {
			if b.Known(path) == "" {
				w.queue.Forget(path)
				w.queue.Add(path)
			}
		}
	}
}

// Hurry ends the back-off of a path that failover waits for. Another replica may have recorded its disk meanwhile.
func (b *Book) Hurry(path string) {
	if w := b.cluster; w != nil {
		w.queue.AddAfter(path, firstRetry)
	}
}

func (w *watch) servesAttacher() bool {
	return time.Since(time.Unix(w.lastList.Load(), 0)) < attacherSilence
}

// Run resolves every path that the cluster names, until ctx ends.
func (b *Book) Run(ctx context.Context, vc VCenter) {
	queue := b.cluster.queue
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for path, ended := queue.Get(); !ended; path, ended = queue.Get() {
				if ctx.Err() != nil || b.follow(ctx, vc, path) {
					queue.Forget(path)
				} else {
					queue.AddRateLimited(path)
				}
				queue.Done(path)
			}
		})
	}
	<-ctx.Done()
	queue.ShutDown()
	running.Wait()
}

func (b *Book) follow(ctx context.Context, vc VCenter, path string) (settled bool) {
	if !b.cluster.isNamed(path) {
		b.forget(path)
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, turnLimit)
	defer cancel()
	known := b.Known(path) != ""
	found, err := b.recall(ctx, vc, path)
	switch {
	case found.Recorded:
		return true
	case known: // its disk is gone, or the catalog lags, and neither makes the file at the path this volume
		return errors.Is(err, vsphere.ErrVolumeNotFound) // another replica may yet record that file
	case err == nil && b.cluster.servesAttacher():
		if _, err = b.adopt(ctx, vc, path, ""); err == nil {
			return true
		}
	}
	if err != nil {
		klog.InfoS("Cannot resolve an in-tree volume yet", "path", path, "cause", err)
	}
	return false
}
