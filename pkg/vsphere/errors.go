package vsphere

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/vim25/types"
)

// The kinds of error, for errors.Is. An error of no kind means that the outcome is unknown.
var (
	// ErrUnavailable means that vCenter could not give a trustworthy answer. A retry may get one.
	ErrUnavailable = errors.New("vCenter cannot answer")
	// ErrBusy means that earlier work is still running.
	ErrBusy = errors.New("work in progress")
	// ErrVolumeNotFound means that every datastore denied having the volume.
	ErrVolumeNotFound = errors.New("volume not found")
	// ErrSnapshotNotFound means that the snapshot's volume does not list it, or is gone.
	ErrSnapshotNotFound = errors.New("snapshot not found")
	// ErrVMNotFound means that a look-up came back empty. That is no proof: see ProveGone.
	ErrVMNotFound = errors.New("VM not found")
	// ErrAmbiguous means that several VMs have the node's UUID.
	ErrAmbiguous = errors.New("VM identity is ambiguous")
	// ErrPinned means that a VM snapshot keeps the disk on its VM.
	ErrPinned = errors.New("disk is pinned by a VM snapshot")
	// ErrPoweredOn means that a VM which had to be off is not.
	ErrPoweredOn = errors.New("VM is not powered off")
	// ErrRefused means that the state of the disk or VM forbids the operation until someone changes it.
	ErrRefused = errors.New("refused in the present state")
	// ErrExhausted means that there is no slot or space left.
	ErrExhausted = errors.New("no room")
	// ErrInvalid means that the request names something that vCenter does not have or allow.
	ErrInvalid = errors.New("invalid request")
	// ErrOutOfRange means that the volume cannot have a size in the requested range.
	ErrOutOfRange = errors.New("size out of range")
	// ErrConflict means that the object exists with other properties.
	ErrConflict = errors.New("exists with other properties")
	// ErrDenied means that the vCenter account lacks a privilege.
	ErrDenied = errors.New("permission denied")
	// ErrFailed means that vCenter tried and failed, and that nothing is still running.
	ErrFailed = errors.New("vCenter task failed")
)

// kindError adds a kind to an error without adding to its text.
type kindError struct{ kind, err error }

func (e *kindError) Error() string   { return e.err.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.err} }

func errorf(kind error, format string, args ...any) error {
	return &kindError{kind, fmt.Errorf(format, args...)}
}

// unavailable reports a read that failed. It drops the cause's kind, which described another step.
func unavailable(doing string, cause error) error {
	return errorf(ErrUnavailable, "%s: %s", doing, describe(cause))
}

// faultError is vCenter's own refusal of a call or task: the outcome is known.
type faultError struct{ fault *types.LocalizedMethodFault }

func (e *faultError) Error() string { return describe(e) }

// GetLocalizedMethodFault lets govmomi's fault package look inside.
func (e *faultError) GetLocalizedMethodFault() *types.LocalizedMethodFault { return e.fault }

// Is gives the fault its kind.
func (e *faultError) Is(kind error) bool { return kind == faultKind(e.fault.Fault) }

func faultKind(f types.BaseMethodFault) error {
	switch f.(type) {
	case types.BaseNoPermission:
		return ErrDenied
	case *types.NoDiskSpace, types.BaseInsufficientResourcesFault, *types.TooManyDevices:
		return ErrExhausted
	case types.BaseTaskInProgress, *types.ConcurrentAccess:
		return ErrBusy
	case types.BaseInvalidDatastore, types.BaseHostCommunication, *types.InvalidHostState, *types.InvalidHostConnectionState,
		types.BaseTimedout, *types.ManagedObjectNotFound, *types.NotFound, *types.FileNotFound:
		return ErrUnavailable
	case types.BaseInvalidState, *types.FileLocked:
		return ErrRefused
	}
	return ErrFailed
}

// hasFault reports whether err is the vSphere fault of target's type.
func hasFault(err error, target types.BaseMethodFault) bool {
	return err != nil && fault.Is(err, target)
}

// describe gives an error's text. For a fault that includes the nested messages, since vCenter
// keeps the real cause there, behind a generic first line.
func describe(err error) string {
	var parts []string
	add := func(text string) {
		if text = strings.TrimSpace(text); text != "" && !slices.Contains(parts, text) {
			parts = append(parts, text)
		}
	}
	if _, bare := err.(*faultError); !bare { //nolint:errorlint // A wrapped fault has described itself.
		add(err.Error())
		var wrapped *faultError
		if errors.As(err, &wrapped) {
			return parts[0]
		}
	}
	fault.In(err, func(f types.BaseMethodFault, message string, details []types.LocalizableMessage) bool {
		if f == nil {
			return true
		}
		add(reflect.Indirect(reflect.ValueOf(f)).Type().Name())
		add(message)
		for _, detail := range details {
			add(detail.Message)
		}
		if denied, ok := f.(*types.NoPermission); ok && denied.PrivilegeId != "" {
			add("grant the vCenter account the privilege " + denied.PrivilegeId)
		}
		return false
	})
	if len(parts) == 0 {
		return "vCenter gave no reason"
	}
	return strings.Join(parts, ": ")
}
