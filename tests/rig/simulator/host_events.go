package simulator

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

const (
	restartedEventID = "com.vmware.vc.ha.VmRestartedByHAEvent"
	maxEvents        = 1000
)

// eventLog has HA's events, oldest first. The Sim posts no others.
type eventLog struct{ events []event }

type event struct {
	body   types.BaseEvent
	typeID string
	// about is the event's entity, and then those above it. A VM is below both its host and its folder.
	about []ref
	// scope decides who may see it.
	scope *entity
}

// post fills in what every event has. v may be nil.
func (s *Sim) post(body types.BaseEvent, typeID, message string, h *host, v *vm) {
	named := func(e *entity) types.EntityEventArgument { return types.EntityEventArgument{Name: e.name} }
	key, e := int32(s.next()), event{body: body, typeID: typeID, scope: &h.entity}
	header := body.GetEvent()
	*header = types.Event{
		Key: key, ChainId: key, CreatedTime: time.Now().UTC(), FullFormattedMessage: message,
		Datacenter:      &types.DatacenterEventArgument{EntityEventArgument: named(&h.datacenter.entity), Datacenter: h.datacenter.ref},
		ComputeResource: &types.ComputeResourceEventArgument{EntityEventArgument: named(h.parent), ComputeResource: h.parent.ref},
		Host:            &types.HostEventArgument{EntityEventArgument: named(&h.entity), Host: h.ref},
	}
	if v != nil {
		header.Vm = &types.VmEventArgument{EntityEventArgument: named(&v.entity), Vm: v.ref}
		e.about, e.scope = []ref{v.ref, v.parent.ref}, &v.entity
	}
	for above := &h.entity; above != nil; above = above.parent {
		e.about = append(e.about, above.ref)
	}
	s.events = append(s.events, e)
}

func (s *Sim) postHostFailed(h *host) {
	body := &types.DasHostFailedEvent{}
	s.post(body, "DasHostFailedEvent", "vSphere HA takes host "+h.name+" for dead", h, nil)
	body.FailedHost = *body.Host
}

func (s *Sim) postRestarted(v *vm) {
	body := &types.EventEx{EventTypeId: restartedEventID, Severity: "warning", ObjectId: v.ref.Value, ObjectType: v.ref.Type, ObjectName: v.name}
	s.post(body, restartedEventID, fmt.Sprintf("vSphere HA restarted %s on host %s", v.name, v.host.name), v.host, v)
}

func (s *Sim) postFailoverFailed(v *vm, cause error) {
	s.post(&types.VmFailoverFailed{Reason: localize(cause)}, "VmFailoverFailed", fmt.Sprintf("vSphere HA could not restart %s: %v", v.name, cause), v.host, v)
}

// queryEvents answers newest first. It filters by entity, time and type, and refuses any other filter.
func (s *Sim) queryEvents(c *call, req *types.QueryEvents) (found []types.BaseEvent, err error) {
	f := req.Filter
	modelled := types.EventFilterSpec{
		Entity: f.Entity, Time: f.Time, Type: f.Type, EventTypeId: f.EventTypeId, MaxCount: f.MaxCount, DisableFullMessage: f.DisableFullMessage,
	}
	if !reflect.DeepEqual(f, modelled) || req.EventViewSpec != nil || f.Entity != nil && f.Entity.Recursion == types.EventFilterSpecRecursionOptionChildren {
		return nil, faultf(&types.NotSupported{}, "The simulator does not model this filter of events.")
	}
	if f.Entity != nil {
		if _, err := s.entityAt(c, f.Entity.Entity); err != nil {
			return nil, err
		}
	}
	limit := maxEvents
	if f.MaxCount > 0 {
		limit = min(limit, int(f.MaxCount))
	}
	for _, e := range slices.Backward(s.events) {
		if len(found) < limit && e.matches(f) && !e.scope.hiddenFrom(c.session) {
			found = append(found, e.body)
		}
	}
	return found, nil
}

func (e event) matches(f types.EventFilterSpec) bool {
	if by := f.Entity; by != nil {
		at := slices.Index(e.about, by.Entity)
		if at < 0 || at > 0 && by.Recursion == types.EventFilterSpecRecursionOptionSelf {
			return false
		}
	}
	if by, created := f.Time, e.body.GetEvent().CreatedTime; by != nil {
		if by.BeginTime != nil && created.Before(*by.BeginTime) || by.EndTime != nil && created.After(*by.EndTime) {
			return false
		}
	}
	wanted := slices.Concat(f.EventTypeId, f.Type)
	return len(wanted) == 0 || slices.Contains(wanted, e.typeID)
}
