package simulator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

type inventory struct {
	root        *entity
	datacenters map[string]*datacenter
	entities    map[ref]*entity
	hosts       []*host
	datastores  []*datastore
	// vms has every VM ever made, and vmByName the newest of each name.
	vms      []*vm
	vmByName map[string]*vm
	// vmsByUUID is by BIOS UUID and by instance UUID.
	vmsByUUID map[string][]*vm
}

// entity is an object in the inventory tree.
type entity struct {
	object
	sim      *Sim
	name     string
	parent   *entity
	children []*entity
	// hidden takes the entity out of the sight of the driver's account.
	hidden bool
	// noRole leaves the driver's account with read access only: it was given no role on the entity.
	noRole bool
}

type datacenter struct {
	entity
	vmFolder, hostFolder, datastoreFolder, networkFolder *entity
}

func (e *entity) managed() mo.ManagedEntity {
	m := mo.ManagedEntity{Name: e.name, OverallStatus: types.ManagedEntityStatusGreen, ConfigStatus: types.ManagedEntityStatusGreen}
	m.Self = e.ref
	if e.parent != nil {
		m.Parent = new(e.parent.ref)
	}
	return m
}

func (e *entity) childRefs() []ref {
	refs := make([]ref, len(e.children))
	for i, c := range e.children {
		refs[i] = c.ref
	}
	return refs
}

func (e *entity) child(name string) *entity {
	for _, c := range e.children {
		if c.name == name {
			return c
		}
	}
	return nil
}

func (e *entity) within(ancestor ref) bool {
	return e != nil && (e.ref == ancestor || e.parent.within(ancestor))
}

// place puts an entity into the tree.
func (s *Sim) place(e *entity, r ref, name string, parent *entity, render func() mo.Reference) {
	e.sim, e.ref, e.name, e.parent, e.render, e.scope = s, r, name, parent, render, e
	s.entities[r] = e
	s.publish(&e.object)
	if parent != nil {
		parent.children = append(parent.children, e)
		s.treeChanged(parent)
	}
}

func (s *Sim) displace(e *entity) {
	e.parent.children = slices.DeleteFunc(e.parent.children, func(c *entity) bool { return c == e })
	delete(s.entities, e.ref)
	s.withdraw(&e.object)
	s.treeChanged(e.parent)
}

func (s *Sim) treeChanged(parent *entity) {
	s.touch(&parent.object)
	for _, se := range s.sessions {
		for _, view := range se.containers {
			s.touch(view)
		}
	}
}

func (s *Sim) addFolder(r ref, name string, parent *entity, childTypes ...string) *entity {
	e := &entity{}
	s.place(e, r, name, parent, func() mo.Reference {
		return &mo.Folder{ManagedEntity: e.managed(), ChildType: append([]string{"Folder"}, childTypes...), ChildEntity: e.childRefs()}
	})
	return e
}

func (s *Sim) buildInventory() error {
	s.entities, s.datacenters, s.vmByName = map[ref]*entity{}, map[string]*datacenter{}, map[string]*vm{}
	s.vmsByUUID, s.catalog.entries = map[string][]*vm{}, map[string]*catalogEntry{}
	s.byID, s.byPath = map[string]*disk{}, map[string]*disk{}
	s.root = s.addFolder(s.content.RootFolder, "Datacenters", nil, "Datacenter")
	for _, spec := range s.opts.Hosts {
		s.addHost(spec)
	}
	for _, cluster := range s.opts.HA {
		if err := s.setHA(cluster, true); err != nil {
			return err
		}
	}
	for _, spec := range s.opts.Datastores {
		if err := s.addDatastore(spec); err != nil {
			return err
		}
	}
	var specs []VMSpec
	first := 1
	for _, earlier := range s.sims[:len(s.sims)-1] {
		first += earlier.opts.Nodes
	}
	for i := range s.opts.Nodes {
		specs = append(specs, VMSpec{Name: fmt.Sprintf("node-%d", first+i), Node: true, NoHARestart: s.opts.NoHARestart})
	}
	specs = append(specs, s.opts.VMs...)
	for i := range s.opts.OtherVMs {
		specs = append(specs, VMSpec{Name: fmt.Sprintf("other-%d", i+1), NoRole: true})
	}
	for _, spec := range specs {
		if _, err := s.addVM(spec); err != nil {
			return err
		}
	}
	return nil
}

// datacenterAt finds or makes the datacenter at a path, and the folders above it.
func (s *Sim) datacenterAt(path string) *datacenter {
	path = strings.Trim(cmp.Or(path, s.opts.Datacenter), "/")
	if dc := s.datacenters[path]; dc != nil {
		return dc
	}
	names := strings.Split(path, "/")
	parent := s.root
	for _, name := range names[:len(names)-1] {
		if parent.child(name) == nil {
			s.addFolder(s.newRef("Folder", "group-f"), name, parent, "Datacenter")
		}
		parent = parent.child(name)
	}
	dc := &datacenter{}
	s.place(&dc.entity, s.newRef("Datacenter", "datacenter-"), names[len(names)-1], parent, func() mo.Reference {
		return &mo.Datacenter{
			ManagedEntity: dc.managed(), VmFolder: dc.vmFolder.ref, HostFolder: dc.hostFolder.ref,
			DatastoreFolder: dc.datastoreFolder.ref, NetworkFolder: dc.networkFolder.ref,
			Datastore: s.datastoreRefs(func(ds *datastore) bool { return ds.within(dc.ref) }),
		}
	})
	dc.vmFolder = s.addFolder(s.newRef("Folder", "group-v"), "vm", &dc.entity, "VirtualMachine", "VirtualApp")
	dc.hostFolder = s.addFolder(s.newRef("Folder", "group-h"), "host", &dc.entity, "ComputeResource")
	dc.datastoreFolder = s.addFolder(s.newRef("Folder", "group-s"), "datastore", &dc.entity, "Datastore", "StoragePod")
	dc.networkFolder = s.addFolder(s.newRef("Folder", "group-n"), "network", &dc.entity, "Network")
	s.datacenters[path] = dc
	return dc
}

// entityNamed takes the empty name for the root.
func (s *Sim) entityNamed(name string) (*entity, error) {
	if name == "" {
		return s.root, nil
	}
	var found []*entity
	for _, e := range s.entities {
		if e.name == name {
			found = append(found, e)
		}
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("%d entities are named %q", len(found), name)
	}
	return found[0], nil
}

func (s *Sim) entityAt(c *call, r ref) (*entity, error) {
	if _, err := s.lookup(c.session, r); err != nil {
		return nil, err
	}
	if e := s.entities[r]; e != nil {
		return e, nil
	}
	return nil, invalidArgument("entity")
}
