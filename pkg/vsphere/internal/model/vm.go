package model

import (
	"context"
	"time"
)

// AttachMethod says how device changes are sent to vCenter.
type AttachMethod string

const (
	// AttachBatch sends all changes that wait for a VM in one reconfigure task.
	AttachBatch AttachMethod = "batch"
	// AttachSingle sends one AttachDisk or DetachDisk task per volume.
	AttachSingle AttachMethod = "single"
)

// Guard answers what only Kubernetes knows.
type Guard interface {
	// AllowAttach is asked just before an attach is sent, after the disk was seen to be off the VM.
	AllowAttach(ctx context.Context, nodeID, volumeID string) error
	// ConfirmGone is asked when vCenter has no VM for the node, and returns nil if that may be
	// believed. lastSeenUnreachable covers only what this process has seen.
	ConfirmGone(ctx context.Context, nodeID string, lastSeenUnreachable bool) error
}

// VMState is what vCenter can vouch for about a VM.
type VMState int

const (
	// VMUnreachable is a VM that is disconnected, orphaned or inaccessible. It may be running.
	VMUnreachable VMState = iota
	// VMRunning is connected and powered on.
	VMRunning
	// VMSuspended is connected and suspended.
	VMSuspended
	// VMPoweredOff is connected and powered off.
	VMPoweredOff
)

func (s VMState) String() string {
	return [...]string{"unreachable", "running", "suspended", "powered-off"}[s]
}

// VM describes a node's virtual machine.
type VM struct {
	NodeID, Name, Host string
	State              VMState
	// Connection is vCenter's word for it: connected, disconnected, orphaned, inaccessible or invalid.
	Connection string
	BootTime   time.Time
	// Volumes are the IDs of the First Class Disks that it lists, anyone's.
	Volumes []string
	// HasSnapshots says that it has a VM snapshot, which may pin some of those disks.
	HasSnapshots bool
	// WasSuspended says that it was suspended when vCenter last knew. Its guest then outlives its host.
	WasSuspended bool
	// HAProtected says that vSphere HA would restart it if its host died.
	HAProtected bool
	// HostDown says that HA has declared its host dead. State can lag behind that by most of a minute.
	HostDown bool
	// LostHosts names every host that is not connected, or that HA has declared dead or isolated.
	LostHosts []string
}
