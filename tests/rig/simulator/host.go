package simulator

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

type host struct {
	entity
	datacenter *datacenter
	// ha is set on every host of a cluster with vSphere HA.
	ha bool
	// loss is nil while the host is well, and then it has no stray locks and no old copies.
	loss      *loss
	locks     []*strayLock
	oldCopies []*oldCopy
}

func (s *Sim) addHost(spec HostSpec) {
	h := &host{datacenter: s.datacenterAt(spec.Datacenter)}
	name := cmp.Or(spec.Cluster, DefaultCluster)
	cluster := h.datacenter.hostFolder.child(name)
	if cluster == nil {
		cluster = &entity{}
		s.place(cluster, s.newRef("ClusterComputeResource", "domain-c"), name, h.datacenter.hostFolder, func() mo.Reference {
			return &mo.ClusterComputeResource{ComputeResource: mo.ComputeResource{
				ManagedEntity: cluster.managed(), Host: cluster.childRefs(),
				Datastore: s.datastoreRefs(func(ds *datastore) bool {
					return slices.ContainsFunc(ds.hosts, func(h *host) bool { return h.parent == cluster })
				}),
			}}
		})
	}
	s.place(&h.entity, s.newRef("HostSystem", "host-"), spec.Name, cluster, func() mo.Reference { return s.renderHost(h) })
	s.hosts = append(s.hosts, h)
}

func (s *Sim) renderHost(h *host) mo.Reference {
	m := &mo.HostSystem{ManagedEntity: h.managed(), Datastore: s.datastoreRefs(func(ds *datastore) bool { return ds.objectOn(h) == ds })}
	m.Runtime = types.HostRuntimeInfo{ConnectionState: types.HostSystemConnectionStateConnected, PowerState: types.HostSystemPowerStatePoweredOn}
	if h.lost() {
		m.Runtime = types.HostRuntimeInfo{ConnectionState: types.HostSystemConnectionStateNotResponding, PowerState: types.HostSystemPowerStateUnknown}
	}
	m.Runtime.DasHostState = s.dasHostState(h)
	m.Summary = types.HostListSummary{Host: new(h.ref), Runtime: &m.Runtime, Config: types.HostConfigSummary{Name: h.name}}
	for _, v := range s.vms {
		if v.host == h && v.registered {
			m.Vm = append(m.Vm, v.ref)
		}
	}
	return m
}

// hostChanged touches all that shows a host's state. That includes the other hosts, since HA's master may be a new one.
func (s *Sim) hostChanged(h *host) {
	for _, other := range s.hosts {
		s.touch(&other.object)
	}
	for _, v := range s.vmsOf(h) {
		s.touch(&v.object)
	}
	for _, ds := range s.datastores {
		s.touch(&ds.object)
	}
}

// vmsOf includes the VMs that have left the inventory, since they may run.
func (s *Sim) vmsOf(h *host) (vms []*vm) {
	for _, v := range s.vms {
		if v.host == h && !v.destroyed {
			vms = append(vms, v)
		}
	}
	return vms
}

// checkTakes fails unless the VM can move to the host.
func (h *host) checkTakes(v *vm) error {
	if h.silent() {
		return fmt.Errorf("host %s is lost", h.name)
	}
	for _, a := range v.slots {
		if !a.disk.boot && !h.mounts(a.disk.datastore) {
			return a.disk.datastore.invalid("is not mounted on host " + h.name)
		}
	}
	return nil
}

func (h *host) mounts(ds *datastore) bool { return ds.objectOn(h) != nil }

func (s *Sim) hostNamed(name string) (*host, error) {
	for _, h := range s.hosts {
		if h.name == name {
			return h, nil
		}
	}
	return nil, fmt.Errorf("no host is named %q", name)
}
