package controller

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/vmdk-csi/vmdk-csi/internal/intree"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// failingAttacher fails every detach with one error.
type failingAttacher struct {
	attacher
	err error
}

func (a failingAttacher) Detach(context.Context, string, string) error { return a.err }

func TestAnErrorIsFinalOnlyIfNothingCanStillBeRunning(t *testing.T) {
	for want, err := range map[codes.Code]error{
		codes.Unavailable:        errors.New("an error of no kind"),
		codes.Aborted:            errors.Join(vsphere.ErrRefused, vsphere.ErrBusy),
		codes.DeadlineExceeded:   errors.Join(vsphere.ErrFailed, context.DeadlineExceeded),
		codes.FailedPrecondition: fmt.Errorf("wrapped: %w", vsphere.ErrPinned),
		codes.Internal:           vsphere.ErrFailed,
	} {
		s := &service{Options: Options{Paths: &intree.Book{}}, attacher: failingAttacher{err: err}}
		_, got := s.ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: "a"})
		assert.Equal(t, want, status.Code(got), err)
		assert.Equal(t, err.Error(), status.Convert(got).Message())
	}
}
