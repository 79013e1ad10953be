package fleet

import (
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// room is the bytes that new volumes could have in all, and that the largest could have.
type room struct{ total, largest int64 }

func (m *member) roomFor(ctx context.Context, want vsphere.Placement) (r room, err error) {
	r.total, r.largest, err = m.Capacity(ctx, want)
	return r, err
}

// Capacity adds up the vCenters that have nodes of the first zone. It does so even where a create would be refused for
// fitting several, since the scheduler would otherwise report a lack of space, and hide the remedy.
func (f *Fleet) Capacity(ctx context.Context, want vsphere.Placement) (total, largest int64, _ error) {
	if m := f.only(); m != nil {
		return m.Capacity(ctx, want)
	}
	r := f.reachOf(ctx, zonesOf(want)[0])
	if len(r.sure) == 0 && len(r.unsure) > 0 {
		return 0, 0, r.unheard
	}
	found, _, silent := sortOut(question[room]{call: func(ctx context.Context, m *member) (room, error) {
		return m.roomFor(ctx, want)
	}}.ask(ctx, r.sure), vsphere.ErrInvalid)
	switch {
	case len(found) > 0:
	case len(silent) > 0:
		return 0, 0, silent[0].err
	default:
		return 0, 0, f.checkOffered(ctx, want)
	}
	for _, a := range found {
		total, largest = total+a.value.total, max(largest, a.value.largest)
	}
	return total, largest, nil
}
