package simulator

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Group is several vCenters side by side. Those with like Options have the same names and managed object
// references, as real vCenters often do. Their UUIDs, disk IDs and datastore URLs differ, and their Nodes are
// numbered in one row: two Sims of two have node-1 and node-2, and node-3 and node-4.
type Group struct {
	// Sims are in the order of their Options and of the configuration file.
	Sims []*Sim
	dir  string
	// made are the directories that the Group chose for its Sims.
	made []string
}

// StartGroup starts a Sim for each of the Options, until Close. Unless they say otherwise, the Sims
// serve at 127.0.0.1, 127.0.0.2 and so on, and keep their files under dir.
func StartGroup(dir string, each ...Options) (*Group, error) {
	if len(each) == 0 {
		return nil, errors.New("a group needs at least one vCenter")
	}
	g, shared := &Group{dir: dir}, newWorld()
	for i, o := range each {
		if err := g.add(shared, o); err != nil {
			for _, unused := range each[i+1:] {
				if unused.Listener != nil {
					err = errors.Join(err, unused.Listener.Close())
				}
			}
			return nil, errors.Join(fmt.Errorf("vCenter %d: %w", i+1, err), g.Close())
		}
	}
	if err := g.WriteConfig(g.ConfigFile()); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Group) add(shared *world, o Options) (err error) {
	number := len(g.Sims) + 1
	if o.Dir == "" {
		o.Dir = filepath.Join(g.dir, fmt.Sprint("vcenter-", number))
		g.made = append(g.made, o.Dir)
	}
	if o.Listener == nil {
		if o.Listener, err = net.Listen("tcp", fmt.Sprintf("127.0.0.%d:0", number)); err != nil {
			return err
		}
	}
	s, err := shared.start(o)
	if err == nil {
		g.Sims = append(g.Sims, s)
	}
	return err
}

// NewGroup starts a Group for a test, and ends it as New ends a Sim.
func NewGroup(t testing.TB, each ...Options) *Group {
	t.Helper()
	g, err := StartGroup(t.TempDir(), each...)
	if err != nil {
		t.Fatalf("starting the simulators: %v", err)
	}
	t.Cleanup(func() { closeAndReport(t, g) })
	return g
}

// Close closes every Sim, and removes what the Group has written.
func (g *Group) Close() error {
	errs := []error{os.RemoveAll(g.ConfigFile())}
	for _, s := range g.Sims {
		errs = append(errs, s.Close())
	}
	for _, dir := range g.made {
		_ = os.Remove(dir) // It stays if someone else has put a file there.
	}
	return errors.Join(errs...)
}

// Config is the text of one csi-vsphere.conf for all Sims. The first ConfigOptions vary the first Sim's section,
// and so on; those left out are empty. The cluster ID is the first one's.
func (g *Group) Config(each ...ConfigOptions) string {
	options := make([]ConfigOptions, len(g.Sims))
	copy(options, each)
	sections := []string{g.Sims[0].globalSection(options[0])}
	for i, s := range g.Sims {
		sections = append(sections, s.vCenterSection(options[i]))
	}
	return strings.Join(sections, "\n")
}

// WriteConfig replaces the file at path, in one step, with Config's text.
func (g *Group) WriteConfig(path string, each ...ConfigOptions) error {
	return replaceFile(path, g.Config(each...))
}

// ConfigFile is the path of the default configuration for all Sims, which StartGroup has written.
func (g *Group) ConfigFile() string { return filepath.Join(g.dir, "vsphere.conf") }

// SimOf returns the first Sim that has a VM of that name, or nil.
func (g *Group) SimOf(vm string) *Sim {
	for _, s := range g.Sims {
		if s.VM(vm).Name != "" {
			return s
		}
	}
	return nil
}

// SimOfHost returns the first Sim that has a host of that name, or nil.
func (g *Group) SimOfHost(name string) *Sim {
	for _, s := range g.Sims {
		if read(s, func() *host { return first(s.hosts, func(h *host) bool { return h.name == name }) }) != nil {
			return s
		}
	}
	return nil
}

// VM describes SimOf's VM, or gives the zero VM if there is none.
func (g *Group) VM(name string) VM {
	for _, s := range g.Sims {
		if v := s.VM(name); v.Name != "" {
			return v
		}
	}
	return VM{}
}

// Nodes lists the node VMs of all Sims.
func (g *Group) Nodes() (nodes []VM) {
	for _, s := range g.Sims {
		nodes = append(nodes, s.Nodes()...)
	}
	return nodes
}

// Disks lists the Disks of all Sims, each once.
func (g *Group) Disks() (disks []Disk) {
	seen := map[string]bool{}
	for _, s := range g.Sims {
		for _, d := range s.Disks() {
			if !seen[d.File] {
				seen[d.File], disks = true, append(disks, d)
			}
		}
	}
	return disks
}

// Disk describes the disk with that FCD ID or path in the first Sim that has one.
func (g *Group) Disk(idOrPath string) (Disk, bool) {
	for _, s := range g.Sims {
		if d, ok := s.Disk(idOrPath); ok {
			return d, true
		}
	}
	return Disk{}, false
}

// Violations lists what all Sims have recorded.
func (g *Group) Violations() (all []Violation) {
	for _, s := range g.Sims {
		all = append(all, s.Violations()...)
	}
	return all
}
