package controller

import (
	"context"
	"errors"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestAVolumeNamesNoZoneOutsideItsClass(t *testing.T) {
	allowing := func(zones ...string) []corev1.TopologySelectorTerm {
		return []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: "zone", Values: zones}}}}
	}
	f := newZones(t)
	f.setup.controller.AllowedTopologies = func(_ context.Context, _, claim string) ([]corev1.TopologySelectorTerm, error) {
		return map[string][]corev1.TopologySelectorTerm{"only-b": allowing("b"), "both": allowing("a", "b")}[claim],
			map[string]error{"deleted": apierrors.NewNotFound(corev1.Resource("persistentvolumeclaims"), claim), "unread": errors.New("etcd is down")}[claim]
	}
	f.restart()
	// The requests are alike: csi-provisioner names only the first pod's zone.
	request := func(claim string) *csi.CreateVolumeRequest {
		return inZones(createRequest(claim, map[string]string{
			"datastore": "stretched", "csi.storage.k8s.io/pvc/name": claim, "csi.storage.k8s.io/pvc/namespace": "default",
		}), "b", "b")
	}
	f.wantPlaced(request("only-b"), "stretched", "b")
	f.wantPlaced(request("both"), "stretched", "a", "b")
	f.wantPlaced(request("unlimited"), "stretched", "a", "b")
	f.wantPlaced(request("deleted"), "stretched", "b")
	f.wantCode(f.try(request("unread")), codes.Unavailable, "allowedTopologies")
	f.wantDisks(4)
}
