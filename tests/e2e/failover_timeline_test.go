//go:build e2e

package e2e

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/vmdk-csi/vmdk-csi/pkg/failover"
)

// A phase is a moment in a failover, as a watch on the API server shows it.
type phase string

const (
	phaseFenced   phase = "fenced"   // the old Node has the fence's record
	phaseReleased phase = "released" // the old pod is gone
	phaseDetached phase = "detached" // the old VolumeAttachment is gone
	phaseAttached phase = "attached" // the new one says attached
	phaseReported phase = "reported" // the new node's kubelet has listed the volume as in use
	phaseReady    phase = "ready"    // the new pod is Ready
)

var phases = []phase{phaseFenced, phaseReleased, phaseDetached, phaseAttached, phaseReported, phaseReady}

// A timeline records when the last of some writers' volumes reached each phase.
type timeline struct {
	volumes []movingVolume
	stop    context.CancelFunc
	done    chan struct{}

	mu        sync.Mutex
	reached   map[phase]map[string]time.Time // by claim
	graceEnds time.Time
}

type movingVolume struct {
	Report
	pv *corev1.PersistentVolume
}

func (c *Cluster) recordTimeline(writers ...Report) *timeline {
	ctx, stop := context.WithCancel(c.T.Context())
	l := &timeline{stop: stop, done: make(chan struct{}), reached: map[phase]map[string]time.Time{}}
	for _, p := range phases {
		l.reached[p] = map[string]time.Time{}
	}
	for _, writer := range writers {
		l.volumes = append(l.volumes, movingVolume{writer, c.PV(writer.Claim)})
	}
	factory := informers.NewSharedInformerFactoryWithOptions(c.Client, 0, informers.WithNamespace(c.Namespace))
	for _, informer := range []cache.SharedIndexInformer{
		factory.Core().V1().Nodes().Informer(), factory.Core().V1().Pods().Informer(), factory.Storage().V1().VolumeAttachments().Informer(),
	} {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			UpdateFunc: func(_, object any) { l.see(object, false) },
			DeleteFunc: func(object any) { l.see(object, true) },
		})
		require.NoError(c.T, err)
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return l
}

func (l *timeline) see(object any, deleted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, v := range l.volumes {
		if pod, ok := object.(*corev1.Pod); ok && string(pod.UID) == v.PodUID && pod.DeletionTimestamp != nil && l.graceEnds.IsZero() {
			l.graceEnds = pod.DeletionTimestamp.Time
		}
		p := v.phaseShownBy(object, deleted)
		if p == "" || !l.reached[p][v.Claim].IsZero() {
			continue
		}
		l.reached[p][v.Claim] = time.Now()
		if p == phaseReady && len(l.reached[p]) == len(l.volumes) {
			close(l.done)
		}
	}
}

func (v movingVolume) phaseShownBy(object any, deleted bool) phase {
	switch o := object.(type) {
	case *corev1.Node:
		inUse := slices.ContainsFunc(o.Status.VolumesInUse, func(name corev1.UniqueVolumeName) bool {
			return strings.HasSuffix(string(name), v.pv.Spec.CSI.VolumeHandle)
		})
		switch {
		case o.Name == v.Node && o.Annotations[failover.FenceAnnotation] != "":
			return phaseFenced
		case o.Name != v.Node && inUse:
			return phaseReported
		}
	case *corev1.Pod:
		mounts := slices.ContainsFunc(o.Spec.Volumes, func(volume corev1.Volume) bool {
			return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == v.Claim
		})
		switch {
		case string(o.UID) == v.PodUID && deleted:
			return phaseReleased
		case mounts && o.Spec.NodeName != v.Node && IsReady(o):
			return phaseReady
		}
	case *storagev1.VolumeAttachment:
		switch {
		case *o.Spec.Source.PersistentVolumeName != v.pv.Name:
		case o.Spec.NodeName == v.Node && deleted:
			return phaseDetached
		case o.Spec.NodeName != v.Node && o.Status.Attached:
			return phaseAttached
		}
	}
	return ""
}

// finish waits until every pod is Ready on another node.
func (l *timeline) finish(c *Cluster) {
	defer l.stop()
	const limit = 10 * time.Minute // a default eviction takes six
	select {
	case <-l.done:
	case <-time.After(limit):
		c.T.Fatalf("the pods did not move in %s", limit)
	}
}

// since gives the seconds from start to each phase that was seen.
func (l *timeline) since(start time.Time) map[phase]float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	seconds := map[phase]float64{}
	for p, times := range l.reached {
		if len(times) > 0 {
			seconds[p] = slices.MaxFunc(slices.Collect(maps.Values(times)), time.Time.Compare).Sub(start).Seconds()
		}
	}
	return seconds
}
