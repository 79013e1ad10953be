package simulator

import (
	"errors"
	"fmt"

	"github.com/vmware/govmomi/vim25/types"
)

// vimFault is an error that reaches the client as a vSphere fault.
type vimFault struct {
	detail  types.BaseMethodFault
	message string
}

func (f *vimFault) Error() string { return f.message }

func faultf(detail types.BaseMethodFault, format string, args ...any) error {
	return &vimFault{detail, fmt.Sprintf(format, args...)}
}

func localize(err error) *types.LocalizedMethodFault {
	if f, ok := errors.AsType[*vimFault](err); ok {
		return &types.LocalizedMethodFault{Fault: f.detail, LocalizedMessage: f.message}
	}
	return &types.LocalizedMethodFault{
		Fault:            &types.SystemError{Reason: err.Error()},
		LocalizedMessage: "A general system error occurred: " + err.Error(),
	}
}

func objectNotFound(r ref) error {
	return faultf(&types.ManagedObjectNotFound{Obj: r},
		"The object 'vim.%s:%s' has already been deleted or has not been completely created", r.Type, r.Value)
}

// noPermission leaves out, from 8.0, the fields that are deprecated there.
func (s *Sim) noPermission(r ref, privilege string) error {
	denied := &types.NoPermission{Object: &r, PrivilegeId: privilege}
	if s.opts.APIVersion == VSphere8 {
		denied = &types.NoPermission{MissingPrivileges: []types.NoPermissionEntityPrivileges{{Entity: r, PrivilegeIds: []string{privilege}}}}
	}
	return faultf(denied, "Permission to perform this operation was denied.")
}

func notAuthenticated(r ref) error {
	return faultf(&types.NotAuthenticated{NoPermission: types.NoPermission{Object: &r, PrivilegeId: viewPrivilege}}, "The session is not authenticated.")
}

func requestCanceled() error {
	return faultf(&types.RequestCanceled{}, "The task was canceled by a user.")
}

func notFound() error {
	return faultf(&types.NotFound{}, "The object or item referred to could not be found.")
}

func invalidState() error {
	return faultf(&types.InvalidState{}, "The operation is not allowed in the current state.")
}

func invalidArgument(property string) error {
	return faultf(&types.InvalidArgument{InvalidProperty: property}, "A specified parameter was not correct: %s", property)
}

func fileNotFound(path string) error {
	return faultf(&types.FileNotFound{FileFault: types.FileFault{File: path}}, "File %s was not found", path)
}

func hostCommunication() error {
	return faultf(&types.HostCommunication{}, "An error occurred while communicating with the remote host.")
}

// diskLocked is a VM's failure to open a disk. Only the message keys tell that a lock is the cause.
func diskLocked(format, disk string) error {
	detail := &types.GenericVmConfigFault{Reason: fmt.Sprintf(format, disk)}
	detail.FaultMessage = []types.LocalizableMessage{{Key: "msg.disk.noBackEnd"}, {Key: "msg.fileio.lock"}}
	return &vimFault{detail, detail.Reason}
}

func fileLocked(path string) error {
	return faultf(&types.FileLocked{FileFault: types.FileFault{File: path}}, "Unable to access file %s since it is locked", path)
}
