package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// reach says which vCenters have the nodes of a zone.
type reach struct {
	// sure have some. unsure cannot be asked, and may have those that were not found.
	sure, unsure []*member
	// unheard is why one of those cannot be asked.
	unheard error
}

func (r reach) all() []*member { return slices.Concat(r.sure, r.unsure) }

// reachOf makes calls only for nodes that no vCenter claims. A zone without a name is the whole cluster.
// A node whose UUID is in two vCenters counts for neither.
func (f *Fleet) reachOf(ctx context.Context, zone vsphere.Zone) (r reach) {
	nodes := zone.Nodes
	if zone.Name == "" && len(nodes) == 0 && f.options.Nodes != nil {
		nodes = f.options.Nodes()
	}
	if zone.Name == "" && len(nodes) == 0 {
		return reach{sure: f.all()}
	}
	unclaimed := func() (ids []string) {
		for _, id := range nodes {
			if id = strings.ToLower(id); len(f.claimantsOfNode(id)) == 0 {
				ids = append(ids, id)
			}
		}
		return ids
	}
	var answers []answer[struct{}]
	if ids := unclaimed(); len(ids) > 0 {
		answers = question[struct{}]{optional: len(ids) < len(nodes), call: func(ctx context.Context, m *member) (struct{}, error) {
			return struct{}{}, m.lookFor(ctx, ids)
		}}.ask(ctx, f.all())
	}
	r.sure = where(f.all(), func(m *member) bool {
		return slices.ContainsFunc(nodes, func(id string) bool { return f.VCenterOf(id) == m.host() })
	})
	if _, _, silent := sortOut(answers, vsphere.ErrVMNotFound); len(silent) > 0 && len(unclaimed()) > 0 {
		r.unsure, r.unheard = without(senders(silent), r.sure...), silent[0].err
	}
	return r
}

// lookFor has a vCenter claim those of the nodes that it has. It gives ErrVMNotFound if it has none.
func (m *member) lookFor(ctx context.Context, nodeIDs []string) error {
	if err := m.WatchNodes(ctx, nodeIDs); err != nil {
		return err
	}
	if !slices.ContainsFunc(nodeIDs, m.claimsNode) {
		return vsphere.ErrVMNotFound
	}
	return nil
}

// errNoFit means that no vCenter has both the nodes of a zone and the datastore or policy that a request names.
var errNoFit = errors.New("no vCenter fits")

// choose returns the one vCenter that a request means in a zone. It goes by the request alone, and never by free space or by
// who answers, so that a retry goes to the same one.
func (f *Fleet) choose(ctx context.Context, want vsphere.Placement, zone vsphere.Zone, r reach) (*member, error) {
	datastore := cmp.Or(want.DatastoreURL, want.Datastore)
	fit, unsure, unheard := r.sure, r.unsure, r.unheard
	if datastore != "" || want.Policy != "" {
		found, _, silent := sortOut(offers(ctx, r.all(), want), vsphere.ErrInvalid)
		if fit, unsure = senders(found), senders(silent); len(silent) > 0 {
			unheard = silent[0].err
		}
	}
	// A silent vCenter does not hold up a request that names something which it has never been seen to have.
	isRival := func(m *member) bool {
		if datastore != "" {
			return m.Mounts(datastore)
		}
		return zone.Name == "" || slices.Contains(r.sure, m)
	}
	switch {
	case len(fit) > 1:
		return nil, severalFit(fit, zone)
	case len(fit) == 1 && !slices.ContainsFunc(unsure, isRival):
		return fit[0], nil
	case len(unsure) > 0:
		return nil, errorf(vsphere.ErrUnavailable, "the volume may belong in a vCenter that cannot be asked: %v", unheard)
	}
	return nil, errNoFit
}

// offers asks vCenters whether they have the datastore and the policy. One that does not gives ErrInvalid.
func offers(ctx context.Context, members []*member, want vsphere.Placement) []answer[room] {
	want.Zones = nil
	return question[room]{call: func(ctx context.Context, m *member) (room, error) { return m.roomFor(ctx, want) }}.ask(ctx, members)
}

func severalFit(fit []*member, zone vsphere.Zone) error {
	remedy := "give the nodes of each a zone of their own, or name a datastore, datastoreurl or storage policy that only one of them has in the StorageClass"
	if zone.Name == "" {
		return errorf(vsphere.ErrInvalid, "the request fits the vCenters %s; %s", hosts(fit), remedy)
	}
	return errorf(vsphere.ErrInvalid, "the request fits the vCenters %s, which all have nodes of zone %s; %s", hosts(fit), zone.Name, remedy)
}

// checkOffered refuses a datastore or policy that every vCenter denies having.
func (f *Fleet) checkOffered(ctx context.Context, want vsphere.Placement) error {
	found, denied, silent := sortOut(offers(ctx, f.all(), want), vsphere.ErrInvalid)
	if len(found)+len(silent) > 0 {
		return nil
	}
	var causes []string
	for _, a := range denied {
		causes = append(causes, a.err.Error())
	}
	return errorf(vsphere.ErrInvalid, "%s", strings.Join(causes, "; and "))
}

func zonesOf(want vsphere.Placement) []vsphere.Zone {
	if len(want.Zones) == 0 {
		return []vsphere.Zone{{}}
	}
	return want.Zones
}
