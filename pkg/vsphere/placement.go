package vsphere

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// Placement limits where a volume may go. With no limit, it goes on a datastore that most nodes reach.
type Placement struct {
	// Datastore names a datastore or a datastore cluster.
	Datastore    string
	DatastoreURL string
}

// candidate is a datastore with all that decides whether a volume goes there.
type candidate struct {
	*datastore
	cluster string // the datastore cluster that it is in
	// reach is the number of nodes that can use it, or of hosts while no node is known.
	reach    int
	reserved int64 // by volumes that are being made
}

// choose picks, among the datastores that most nodes reach, the one with most free space.
func choose(candidates []candidate, want Placement, bytes int64) (*datastore, error) {
	named := slices.DeleteFunc(slices.Clone(candidates), func(c candidate) bool { return !want.admits(c) })
	if len(named) == 0 {
		return nil, unknownPlacementError(candidates, want)
	}
	// A local datastore must not stand in for a shared one that is full: its volume could not move.
	widest := 0
	for _, c := range named {
		widest = max(widest, c.reach)
	}
	var best *candidate
	var reasons []string
	for i, c := range named {
		if reason := c.unfit(bytes, widest, want); reason != "" {
			reasons = append(reasons, c.name+" "+reason)
		} else if best == nil || c.reach > best.reach || c.reach == best.reach && c.free-c.reserved > best.free-best.reserved {
			best = &named[i]
		}
	}
	if best == nil {
		return nil, errorf(ErrExhausted, "no datastore can take %d MiB: %s", bytes>>20, summarize(reasons))
	}
	return best.datastore, nil
}

func (p Placement) admits(c candidate) bool {
	return (p.Datastore == "" || p.Datastore == c.name || p.Datastore == c.cluster) &&
		(p.DatastoreURL == "" || strings.TrimRight(p.DatastoreURL, "/") == strings.TrimRight(c.url, "/"))
}

func (c candidate) unfit(bytes int64, widest int, want Placement) string {
	switch {
	case !c.accessible:
		return "is inaccessible"
	case c.maintenance:
		return "is in maintenance"
	case c.reach == 0:
		return "is reached by no node"
	case want == Placement{} && len(c.hosts) == 1 && c.reach < widest:
		return "is local to one host"
	case c.free-c.reserved < bytes:
		return fmt.Sprintf("has only %d MiB free", max(c.free-c.reserved, 0)>>20)
	}
	return ""
}

func unknownPlacementError(candidates []candidate, want Placement) error {
	if want == (Placement{}) {
		return errorf(ErrUnavailable, "the vCenter account sees no datastore; give it its role on them")
	}
	var known []string
	for _, c := range candidates {
		known = append(known, fmt.Sprintf("%s (%s)", c.name, c.url))
	}
	return errorf(ErrInvalid, "no datastore or datastore cluster matches %s; the vCenter account sees: %s", want, summarize(known))
}

func (p Placement) String() string {
	var parts []string
	if p.Datastore != "" {
		parts = append(parts, fmt.Sprintf("datastore %q", p.Datastore))
	}
	if p.DatastoreURL != "" {
		parts = append(parts, fmt.Sprintf("datastoreurl %q", p.DatastoreURL))
	}
	return strings.Join(parts, " and ")
}

// reservations hold the space of volumes that are being made, so that a burst spreads out.
type reservations struct {
	mu    sync.Mutex
	bytes map[ref]int64
}

// place picks a datastore, and reserves the volume's space on it until release is called.
func (c *Client) place(ctx context.Context, w *watch, spec VolumeSpec) (_ *datastore, release func(), _ error) {
	nodes, err := c.allNodes(ctx, w)
	if err != nil {
		return nil, nil, err
	}
	if c.opts.Nodes == nil {
		nodes = nil // those that calls have named so far are no sample of the cluster
	}
	candidates := w.candidates(nodes)

	r := &c.placed
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range candidates {
		candidates[i].reserved = r.bytes[candidates[i].ref]
	}
	store, err := choose(candidates, spec.Placement, spec.Bytes)
	if err != nil {
		return nil, nil, fmt.Errorf("placing volume %q: %w", spec.Name, err)
	}
	if r.bytes == nil {
		r.bytes = map[ref]int64{}
	}
	r.bytes[store.ref] += spec.Bytes
	return store, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bytes[store.ref] -= spec.Bytes
	}, nil
}

func (w *watch) candidates(nodes []*machine) []candidate {
	nodesOn := map[ref]int{}
	for _, m := range nodes {
		nodesOn[m.host]++
	}
	var all []candidate
	for _, store := range w.allDatastores() {
		c := candidate{datastore: store}
		if store.parent.Type == "StoragePod" {
			c.cluster = w.nameOf(store.parent)
		}
		for _, host := range store.hosts {
			c.reach += nodesOn[host]
		}
		if len(nodes) == 0 {
			c.reach = len(store.hosts)
		}
		all = append(all, c)
	}
	return all
}
