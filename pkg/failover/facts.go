package failover

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// vmState is what can be said of a Node's VM.
type vmState int

const (
	vmUnknown     vmState = iota // vCenter gave no answer
	vmAmbiguous                  // several VMs have the UUID
	vmUnreachable                // its host is lost, or it is orphaned or inaccessible
	vmMissing                    // not found, which is no proof
	vmReplaced                   // another machine has taken the Node's name
	vmRunning
	vmSuspended
	vmOff
	vmGone // proven gone, and the Node's Lease has stopped
)

// down reports that nothing can be running on the VM.
func (s vmState) down() bool { return s == vmOff || s == vmGone }

// known reports that facts.listed is the truth about the VM's disks.
func (s vmState) known() bool { return s == vmRunning || s == vmSuspended || s.down() }

type taintOwner int

const (
	nobody taintOwner = iota
	ours
	theirs
)

// facts is all that a decision about one node rests on. Volumes are named by their IDs.
type facts struct {
	now time.Time

	// From vCenter.
	nodeID   string
	vm       vmState
	detail   string // what vCenter said, for Events
	bootTime time.Time
	listed   sets.Set[string] // the disks on the VM
	stuck    map[string]error // disks whose removal failed a moment ago

	// From the Node.
	deleted           bool
	ready             bool
	notReadySince     time.Time
	silentSince       time.Time // kubelet's last status; zero unless the node controller has found it silent
	lease             leaseState
	optedOut          bool
	markedUnreachable bool
	outOfService      taintOwner
	fence             *fence
	inUse             sets.Set[string]
	awaitingKubelet   bool

	// From the objects bound to it.
	attachments map[string]attachment
	pods        []pod // those that use our volumes and have not ended

	// From the rest of the cluster.
	paused        bool
	spare         bool      // another node could take the pods
	partitionedAt time.Time // when most nodes were last seen Not Ready
}

type attachment struct {
	name     string
	uid      types.UID
	deleting bool
}

type pod struct {
	namespace, name string
	uid             types.UID
	volumes         []string
	created         time.Time
	graceEnds       time.Time // zero until it is evicted
	forced          bool      // force-deleted already, and kept by a finalizer
	replaceable     bool      // Kubernetes starts its replacement without waiting for it
	optIn, optOut   bool      // by its annotation
	staysPut        bool      // tolerates the out-of-service taint for ever
	otherStorage    bool      // can write to storage that we cannot fence
}

func (p pod) String() string { return p.namespace + "/" + p.name }

// back reports that kubelet runs on the node again.
func (f facts) back() bool { return f.ready && (f.vm == vmRunning || f.vm == vmReplaced) }

// fenced reports that the disk is off the VM, and that Publish will not put it back.
// A deleted Node has nowhere to keep a record, so Publish refuses it every volume.
func (f facts) fenced(volume string) bool {
	return f.vm.known() && !f.listed.Has(volume) && (f.deleted || f.fence.hasVolume(volume))
}

// volumes lists every volume that a decision can turn on.
func (f facts) volumes() []string {
	volumes := volumesOf(f.pods).Union(sets.KeySet(f.attachments))
	if f.fence != nil {
		volumes.Insert(f.fence.Volumes...)
	}
	return sets.List(volumes)
}

func (f facts) attached(volume string) bool {
	_, ok := f.attachments[volume]
	return ok
}

func volumesOf(pods []pod) sets.Set[string] {
	volumes := sets.New[string]()
	for _, p := range pods {
		volumes.Insert(p.volumes...)
	}
	return volumes
}

func split[T any](items []T, test func(T) bool) (yes, no []T) {
	for _, item := range items {
		if test(item) {
			yes = append(yes, item)
		} else {
			no = append(no, item)
		}
	}
	return yes, no
}
