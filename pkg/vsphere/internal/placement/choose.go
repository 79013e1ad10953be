package placement

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/session"
)

// candidate is a datastore with all that decides whether a volume goes there.
type candidate struct {
	*inventory.Datastore
	storage inventory.Storage
	// names are its own, in each datacenter, and those of the datastore clusters that it is in.
	names []string
	// reach is the number of nodes that can use it, or of hosts while no node is known.
	reach      int
	mounted    bool // for any of those nodes, even if it does not work now
	fitsPolicy bool
	preferred  bool  // by the zone
	denied     bool  // to the account, which sees every datastore but may have its role on only some
	silent     bool  // it shows as accessible, but fails to list its disks
	reserved   int64 // by volumes that are being made
	idle       int64 // the sizes of its disks that no node lists, which Promised leaves out
}

// Need is the room that a volume takes.
type Need struct {
	Bytes int64
	// Home is where a copy is made, and Held is how much of it lies there already.
	Home session.Ref
	Held int64
}

func (n Need) on(storage inventory.Storage) int64 {
	if storage.Has(n.Home) {
		return n.Bytes - n.Held
	}
	return n.Bytes
}

// filter returns the candidates that can take a volume, and why the others that it may use cannot.
func filter(candidates []candidate, want model.Placement, n Need) (fit []candidate, reasons []string, _ error) {
	named := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !admits(want, c) })
	if len(named) == 0 {
		return nil, nil, unknownPlacementError(candidates, want)
	}
	// A local datastore must not stand in for a shared one that is full: its volume could not move.
	sharedOnly := !namesDatastore(want) && slices.ContainsFunc(named, func(c candidate) bool {
		return c.fitsPolicy && !c.denied && c.mounted && len(c.Mounts) > 1
	})
	for _, c := range named {
		reason := c.Refuses(n.on(c.storage), c.reserved)
		switch {
		case !c.Accessible:
		case !c.fitsPolicy:
			reason = fmt.Sprintf("does not fit storage policy %q", want.Policy)
		case c.denied:
			reason = "does not grant the vCenter account Datastore.FileManagement"
		case c.silent:
			reason = "does not answer"
		case c.reach == 0:
			reason = "is reached by no node"
		case sharedOnly && len(c.Mounts) == 1:
			reason = "is local to one host"
		}
		switch {
		case reason == "":
			fit = append(fit, c)
		case !sharedOnly || !c.denied || len(c.Mounts) > 1: // the hosts' own datastores would crowd out the others
			reasons = append(reasons, c.Name+" "+reason)
		}
	}
	return fit, reasons, nil
}

// best picks among the datastores that most nodes reach, and of those among the preferred ones: a copy's home, which
// saves a move, or else the one with most space that is neither used nor promised to thin disks.
func best(fit []candidate, home session.Ref) *candidate {
	merit := func(c candidate) (points int) {
		if c.preferred {
			points += 2
		}
		if c.storage.Has(home) {
			points++
		}
		return points
	}
	spare := func(c candidate) int64 { return c.Free - c.Promised - c.idle - c.reserved }
	return new(slices.MinFunc(fit, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.reach, a.reach), cmp.Compare(merit(b), merit(a)), cmp.Compare(spare(b), spare(a)))
	}))
}

func namesDatastore(p model.Placement) bool { return p.Datastore != "" || p.DatastoreURL != "" }

func admits(p model.Placement, c candidate) bool {
	// The class's parameter has lost any spaces around it.
	named := func(name string) bool { return strings.TrimSpace(name) == p.Datastore }
	return (p.Datastore == "" || slices.ContainsFunc(c.names, named)) &&
		(p.DatastoreURL == "" || inventory.NormalURL(p.DatastoreURL) == inventory.NormalURL(c.URL))
}

func unknownPlacementError(candidates []candidate, want model.Placement) error {
	if !namesDatastore(want) {
		return model.Errorf(model.ErrUnavailable, "the vCenter account sees no datastore that the configuration file allows; give it its role on them")
	}
	var wanted, known []string
	if want.Datastore != "" {
		wanted = append(wanted, fmt.Sprintf("datastore %q", want.Datastore))
	}
	if want.DatastoreURL != "" {
		wanted = append(wanted, fmt.Sprintf("datastoreurl %q", want.DatastoreURL))
	}
	for _, c := range candidates {
		known = append(known, fmt.Sprintf("%s (%s)", c.Name, c.URL))
	}
	return model.Errorf(model.ErrInvalid, "no datastore or datastore cluster matches %s; the vCenter account sees, and the configuration file allows: %s", strings.Join(wanted, " and "), model.Summarize(known))
}

// survey is what a placement needs from vCenter. It is read before the Placer's lock is taken.
type survey struct {
	policy      *Policy
	preferences preferences
	nodes       []*inventory.VM
	stores      []candidate // with all but what depends on the zone and on reservations
}

// candidates rates the datastores for the nodes of a zone. The zero Zone is the whole cluster.
func (s survey) candidates(zone model.Zone, reserved map[session.Ref]int64) []candidate {
	nodesOn := map[session.Ref]int{}
	for _, m := range s.nodes {
		if zone.Name == "" || slices.Contains(zone.Nodes, m.UUID) {
			nodesOn[m.Host]++
		}
	}
	var all []candidate
	for _, c := range s.stores {
		store := c.Datastore
		c.reserved = reserved[store.Ref]
		c.preferred = slices.ContainsFunc(s.preferences.of(c.storage), func(value string) bool { return slices.Contains(zone.Values, value) })
		for _, host := range store.Hosts {
			c.reach += nodesOn[host]
		}
		c.mounted = slices.ContainsFunc(store.Mounts, func(host session.Ref) bool { return nodesOn[host] > 0 })
		if len(s.nodes) == 0 && zone.Name == "" {
			c.reach, c.mounted = len(store.Hosts), true
		}
		all = append(all, c)
	}
	return all
}

func zonesOrAll(p model.Placement) []model.Zone {
	if len(p.Zones) == 0 {
		return []model.Zone{{}}
	}
	return p.Zones
}

func (s survey) choose(want model.Placement, n Need, reserved map[session.Ref]int64) (*candidate, error) {
	var refusals []string
	for _, zone := range zonesOrAll(want) {
		fit, reasons, err := filter(s.candidates(zone, reserved), want, n)
		switch {
		case err != nil:
			return nil, err
		case len(fit) > 0:
			return best(fit, n.Home), nil
		case zone.Name == "":
			refusals = reasons
		case len(zone.Nodes) == 0:
			refusals = append(refusals, "zone "+zone.Name+" has no node")
		default:
			refusals = append(refusals, fmt.Sprintf("in zone %s (%s)", zone.Name, model.Summarize(reasons)))
		}
	}
	kind := model.ErrExhausted
	if slices.ContainsFunc(s.stores, func(c candidate) bool { return c.silent && c.Accessible && c.fitsPolicy && admits(want, c) }) {
		kind = model.ErrUnavailable
	}
	return nil, model.Errorf(kind, "no datastore can take %d MiB: %s", n.Bytes>>20, model.Summarize(refusals))
}
