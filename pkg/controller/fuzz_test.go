package controller

import (
	"context"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

func FuzzAVolumeIDIsNoPathInAnyCase(f *testing.F) {
	for _, id := range []string{"7C1E5A2B-09D4-4F6E-8A31-5B2C9D0E7F14", "file:1", "FILE:1", "[a] b.vmdk", "[a] B.VMDK", ""} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, given string) {
		id, err := volumeID(given)
		if err != nil && status.Code(err) != codes.InvalidArgument {
			t.Fatalf("%q gives %v", given, err)
		}
		if again, againErr := volumeID(id); err == nil && (againErr != nil || again != id) {
			t.Fatalf("%q is read as %q, and that as %q (%v)", given, id, again, againErr)
		}
	})
}

func FuzzASizeIsInItsRange(f *testing.F) {
	f.Add(int64(1), int64(0), false)
	f.Add(int64(0), int64(mib-1), true)
	f.Add(int64(1<<63-1), int64(1<<63-1), false)
	f.Fuzz(func(t *testing.T, least, limit int64, xfs bool) {
		use, floor := mountAccess, int64(mib)
		if xfs {
			use, floor = access(csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, "xfs"), 300*mib
		}
		size, err := sizeFor(&csi.CapacityRange{RequiredBytes: least, LimitBytes: limit}, use)
		if code := status.Code(err); err != nil && code != codes.InvalidArgument && code != codes.OutOfRange {
			t.Fatalf("%d to %d gives %v", least, limit, err)
		}
		if err == nil && (size%mib != 0 || size < max(least, floor) || size > maxBytes || limit != 0 && size > limit) {
			t.Fatalf("%d to %d gives %d", least, limit, size)
		}
	})
}

func FuzzParametersAreRefusedOrUnderstood(f *testing.F) {
	f.Add("DiskMode", " Independent_Persistent", "diskformat", "THIN")
	f.Add("datastore", "a", " Datastore", "b")
	f.Add("csi.storage.k8s.io/pvc/name", "a", "storagepolicyname", "")
	f.Fuzz(func(t *testing.T, key, value, otherKey, otherValue string) {
		p, err := parseCreate(createRequest("a", map[string]string{key: value, otherKey: otherValue}))
		if err != nil {
			if status.Code(err) != codes.InvalidArgument {
				t.Fatalf("got %v", err)
			}
			return
		}
		if mode, err := diskModeOf(map[string]string{diskModeKey: string(p.mode)}); err != nil || mode != p.mode || mode == "" {
			t.Fatalf("a publish reads the disk mode %q as %q (%v)", p.mode, mode, err)
		}
		if p.Format != "" && p.Format != vsphere.Thin && p.Format != vsphere.ZeroedThick && p.Format != vsphere.EagerZeroedThick {
			t.Fatalf("the format is %q", p.Format)
		}
		if name := strings.ToLower(strings.TrimSpace(otherKey)); name == "datastore" && p.Datastore != strings.TrimSpace(otherValue) {
			t.Fatalf("datastore %q is read as %q", otherValue, p.Datastore)
		}
	})
}

// FuzzAPageTokenIsAbortedOrPassedOn has a controller that is stopped, so that a token which it accepts gets Unavailable.
func FuzzAPageTokenIsAbortedOrPassedOn(f *testing.F) {
	const id = "7c1e5a2b-09d4-4f6e-8a31-5b2c9d0e7f14"
	for _, token := range []string{id, id + "+" + id, id + "+", id + "\n", "-1"} {
		f.Add(token)
	}
	vc := vsphere.New(nil, vsphere.Options{})
	stopped, stop := context.WithCancel(f.Context())
	stop()
	vc.Run(stopped)
	s := New(vc, Options{})
	f.Fuzz(func(t *testing.T, token string) {
		_, volumes := s.ListVolumes(t.Context(), &csi.ListVolumesRequest{StartingToken: token})
		_, health := s.ControllerListVolumeHealth(t.Context(), &csi.ControllerListVolumeHealthRequest{StartingToken: token})
		_, snapshots := s.ListSnapshots(t.Context(), &csi.ListSnapshotsRequest{StartingToken: token})
		for err, length := range map[error]int{volumes: len(id), health: len(id), snapshots: 2*len(id) + 1} {
			mayPass := token == "" || len(token) == length && strings.Trim(token, "0123456789abcdef-+") == ""
			if code := status.Code(err); code != codes.Aborted && (code != codes.Unavailable || !mayPass) {
				t.Fatalf("the token %q gives %v", token, err)
			}
		}
	})
}
