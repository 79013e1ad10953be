package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmware/govmomi/vim25/types"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"

	"github.com/vmdk-csi/vmdk-csi/internal/cluster"
	"github.com/vmdk-csi/vmdk-csi/internal/intree"
	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/controller"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/wait"
)

// inCluster starts a further controller, under the official driver's name, in a cluster with these objects.
func (f *fixture) inCluster(migrated func(context.Context, string) (string, error), objects ...runtime.Object) *fixture {
	f.t.Helper()
	factory := cluster.NewInformers(fake.NewClientset(objects...))
	book, err := intree.New(factory, takeover.DriverName, migrated)
	f.must(err)
	other := f.another(setup{controller: controller.Options{Paths: book}})
	ctx, cancel := context.WithCancel(f.ctx)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { book.Run(ctx, other.vc) })
	f.t.Cleanup(func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	})
	return other
}

func inTreePV(name, path string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.VsphereVolume = &corev1.VsphereVirtualDiskVolumeSource{VolumePath: path}
	return pv
}

// attachmentOf is the VolumeAttachment that Kubernetes makes for a volume in a pod's own spec, on node-1.
func (f *fixture) attachmentOf(name, volumeHandle string) *storagev1.VolumeAttachment {
	const node = "node-1"
	va := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{cluster.AttacherNodeID: f.nodes[node]}}}
	va.Spec.Attacher, va.Spec.NodeName, va.Status.Attached = takeover.DriverName, node, true
	va.Spec.Source.InlineVolumeSpec = &corev1.PersistentVolumeSpec{PersistentVolumeSource: corev1.PersistentVolumeSource{
		CSI: &corev1.CSIPersistentVolumeSource{Driver: takeover.DriverName, VolumeHandle: volumeHandle},
	}}
	return va
}

func TestInTreeDisksAreProtectedUnaskedByTheReplicaThatAttaches(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	used, idle, inline, stranger := f.plainVMDK("kubevols/a.vmdk", "node-1"), f.plainVMDK("kubevols/b.vmdk"), f.plainVMDK("kubevols/c.vmdk", "node-1"), f.plainVMDK("kubevols/d.vmdk", "node-2")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "app"}}
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{VsphereVolume: &corev1.VsphereVirtualDiskVolumeSource{VolumePath: inline}}}}
	objects := []runtime.Object{inTreePV("used", used), inTreePV("idle", idle), inTreePV("lost", "[shared-1] kubevols/lost.vmdk"), pod}
	f, standby := f.inCluster(nil, objects...), f.inCluster(nil, objects...)
	wait.Consistently(t, "a replica that cannot hold attaches back registers nothing", time.Second, func() error {
		return wait.Expect(len(f.sim.Disks()) == 0, "one has")
	})

	f.listedNames(0)
	for _, path := range []string{used, idle, inline} {
		wait.Until(t, "the other replica has learned "+path, func() bool { return standby.setup.controller.Paths.Known(path) != "" })
		require.True(t, f.disk(path).KeepAfterDeleteVM)
	}
	require.Empty(t, f.disk(stranger).ID)
	f.must(f.sim.Destroy("node-1"))
	f.wantDisks(3)
}

func TestDiskStaysOnANodeThatUsesItUnderAnotherName(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	d, err := f.sim.AddDisk(simulator.DiskSpec{Name: "a"})
	f.must(err)
	f.must(f.publish(d.ID, "node-1"))
	byID, byPath := f.attachmentOf("by-id", d.ID), f.attachmentOf("by-path", d.Path)
	both := f.inCluster(nil, byID, byPath)
	f.wantCode(both.unpublish(d.ID, "node-1"), codes.FailedPrecondition, "by-path")
	refused := f.sim.Inject(simulator.Fault{Kind: simulator.SOAPFault, Method: register, Err: &types.NotSupported{}, Times: simulator.Always})
	f.wantCode(both.unpublish(d.Path, "node-1"), codes.FailedPrecondition, "by-id")
	refused.Release()
	f.wantCode(both.unpublish(d.Path, "node-1"), codes.FailedPrecondition, "by-id")
	f.wantOn(d.ID, "node-1")

	byID.DeletionTimestamp = new(metav1.Now())
	f.must(f.inCluster(nil, byID, byPath).unpublish(d.Path, "node-1"))
	f.wantOn(d.ID)
}

func TestOfficialDriversNoteComesBeforeTheFileAtAPath(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	moved, err := f.sim.AddDisk(simulator.DiskSpec{Name: "moved"})
	f.must(err)
	taken, vacated, ofGone, unread := f.plainVMDK("kubevols/a.vmdk"), "[retired] kubevols/a.vmdk", f.plainVMDK("kubevols/b.vmdk"), f.plainVMDK("kubevols/c.vmdk")
	const deleted, goneID = "[shared-1] kubevols/d.vmdk", "7c1e5a2b-09d4-4f6e-8a31-5b2c9d0e7f14"
	noted := f.inCluster(func(_ context.Context, path string) (string, error) {
		if path == unread {
			return "", errors.New("forbidden")
		}
		return map[string]string{taken: moved.ID, vacated: moved.ID, ofGone: goneID, deleted: goneID}[path], nil
	})
	f.must(noted.publish(taken, "node-1"))
	f.must(noted.publish(vacated, "node-1"))
	f.wantOn(moved.ID, "node-1")
	f.must(f.sim.Attach("node-2", ofGone)) // so it may be the noted disk, which has lost its ID
	for _, err := range []error{noted.publish(ofGone, "node-1"), noted.unpublish(ofGone, "node-2"), noted.delete(ofGone)} {
		f.wantCode(err, codes.FailedPrecondition, "CnsVSphereVolumeMigration")
	}
	f.wantCode(noted.publish(deleted, "node-1"), codes.NotFound, "CnsVSphereVolumeMigration")
	f.must(noted.delete(deleted))
	f.wantCode(noted.delete(unread), codes.Unavailable, "forbidden")
	for _, path := range []string{taken, ofGone, unread} {
		require.Empty(t, f.disk(path).ID)
	}

	// The disk now bears the record itself.
	f.sim.CatchUpCatalog()
	f.must(f.unpublish(taken, "node-1"))
	f.wantOn(moved.ID)
}

func TestNoteOnOneNumberedVMDKSaysNothingOfTheNext(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	for i, names := range [][2]string{{"db-202401", "db-202402"}, {"db-000001", "db-000002"}, {"log-000001", "log"}} {
		first, next := f.plainVMDK("kubevols/"+names[0]+".vmdk"), f.plainVMDK("kubevols/"+names[1]+".vmdk")
		firstID, err := f.vc.RegisterDisk(f.ctx, first) // as the official driver did
		f.must(err)
		f.sim.CatchUpCatalog()
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"items":[{"spec":{"volumepath":%q,"volumeid":%q}}]}`, first, firstID)
		}))
		t.Cleanup(api.Close)
		kube, err := kubernetes.NewForConfig(&rest.Config{Host: api.URL})
		f.must(err)
		c := f.inCluster(intree.NotesOf(kube, takeover.DriverName))
		f.must(c.publish(next, "node-1"))
		f.wantOn(next, "node-1")
		f.must(c.unpublish(next, "node-1"))
		f.must(c.delete(next))
		f.wantOn(firstID)
		f.wantDisks(i + 1)
	}
}

func TestDiskStaysUnderItsOtherNameWhileTheCatalogIsDown(t *testing.T) {
	f := newFixture(t, simulator.Options{})
	d, err := f.sim.AddDisk(simulator.DiskSpec{Name: "a"})
	f.must(err)
	f.must(f.publish(d.ID, "node-1"))
	f.sim.Inject(simulator.Fault{Kind: simulator.SOAPFault, Method: "VslmListVStorageObjectForSpec", Times: simulator.Always})
	both := f.inCluster(nil, f.attachmentOf("by-id", d.ID), f.attachmentOf("by-path", d.Path))
	f.wantCode(both.unpublish(d.ID, "node-1"), codes.FailedPrecondition, "by-path")
	f.wantOn(d.ID, "node-1")
}

func TestReplicaLearnsOfADiskThatAnotherHasRecordedInPlaceOfALostOne(t *testing.T) {
	f := newFixture(t, simulator.Options{Assumptions: simulator.Assumptions{NoInlineMetadata: true}})
	path := f.plainVMDK("kubevols/a.vmdk")
	lost, err := f.vc.AdoptPath(f.ctx, path, "")
	f.must(err)
	f.sim.CatchUpCatalog()
	book := f.inCluster(nil, inTreePV("a", path)).setup.controller.Paths
	wait.Until(t, "the replica knows the first disk", func() bool { return book.Known(path) == lost })

	f.must(f.sim.DeleteDisk(lost))
	f.plainVMDK("kubevols/a.vmdk") // from a backup
	f.sim.CatchUpCatalog()
	f.sim.ResetCounts()
	book.Hurry(path)
	wait.Until(t, "the replica has looked", func() bool { return f.sim.Counts().Calls["QueryVirtualDiskUuid"] > 0 })
	f.restart()
	f.must(f.publish(path, "node-1"))
	f.sim.CatchUpCatalog()
	wait.Until(t, "the replica knows the second disk", func() bool { return book.Known(path) == f.disk(path).ID })
}

func TestTakeoverReadsEachNewDiskAFewTimesWhileTheCatalogLags(t *testing.T) {
	const disks = 40
	f := newFixture(t, simulator.Options{})
	f.sim.SetCatalogLag(time.Hour)
	for i := range disks {
		_, err := f.vc.AdoptPath(f.ctx, f.plainVMDK(fmt.Sprintf("kubevols/%d.vmdk", i)), "")
		f.must(err)
	}
	require.Less(t, f.sim.Counts().Calls["RetrieveVStorageObject"], 10*disks)
}
