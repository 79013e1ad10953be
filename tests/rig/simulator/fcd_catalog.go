package simulator

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/types"
	vslm "github.com/vmware/govmomi/vslm/types"
)

// catalog is the vslm endpoint's record of all FCDs, which follows the truth at a distance.
type catalog struct {
	lag     time.Duration
	entries map[string]*catalogEntry
	pending []catalogChange
}

type catalogEntry struct {
	vslm.VslmVsoVStorageObjectResult
	datastore *datastore
}

type catalogChange struct {
	at time.Time
	id string
	// entry is nil for a deletion.
	entry *catalogEntry
}

// put takes the object that the catalog's vCenter has for the disk's datastore.
func (c *catalog) put(d *disk, on *datastore) {
	if d.id == "" {
		return
	}
	entry := &catalogEntry{datastore: on, VslmVsoVStorageObjectResult: vslm.VslmVsoVStorageObjectResult{
		Id: types.ID{Id: d.id}, Name: d.name, CapacityInMB: d.sizeMB, CreateTime: new(d.created),
		DatastoreUrl: d.datastore.url, DiskPath: d.runningPoint(), Metadata: d.pairs(""),
	}}
	for _, sn := range d.snapshots {
		entry.SnapshotInfo = append(entry.SnapshotInfo, vslm.VslmVsoVStorageObjectSnapshotResult{Description: sn.description, SnapshotId: &types.ID{Id: sn.id}})
	}
	c.note(d.id, entry)
}

func (c *catalog) remove(d *disk) { c.note(d.id, nil) }

func (c *catalog) note(id string, entry *catalogEntry) {
	c.pending = append(c.pending, catalogChange{time.Now(), id, entry})
	c.catchUp()
}

func (c *catalog) catchUp() {
	for ; len(c.pending) > 0 && time.Since(c.pending[0].at) >= c.lag; c.pending = c.pending[1:] {
		if change := c.pending[0]; change.entry != nil {
			c.entries[change.id] = change.entry
		} else {
			delete(c.entries, change.id)
		}
	}
}

func (s *Sim) vslmContent(*call, *vslm.RetrieveContent) (vslm.VslmServiceInstanceContent, error) {
	return vslm.VslmServiceInstanceContent{
		AboutInfo:               vslm.VslmAboutInfo{Name: "VMware Virtual Storage Lifecycle Manager Service", ApiVersion: s.opts.APIVersion},
		SessionManager:          ref{Type: "VslmSessionManager", Value: "SessionManager"},
		VStorageObjectManager:   ref{Type: "VslmVStorageObjectManager", Value: "VStorageObjectManager"},
		StorageLifecycleManager: ref{Type: "VslmStorageLifecycleManager", Value: "StorageLifecycleManager"},
	}, nil
}

// vslmDisk finds a disk for a call that the endpoint passes on to a host. The answer is the truth, but only
// once the catalog knows the disk.
func (s *Sim) vslmDisk(c *call, id types.ID) (*disk, error) {
	s.catalog.catchUp()
	d := s.byID[id.Id]
	if d == nil || s.catalog.entries[d.id] == nil {
		return nil, notFound()
	}
	return s.fcd(c, s.own(d.datastore).ref, id)
}

func (s *Sim) vslmRetrieve(c *call, req *vslm.VslmRetrieveVStorageObject) (types.VStorageObject, error) {
	d, err := s.vslmDisk(c, req.Id)
	if err != nil {
		return types.VStorageObject{}, err
	}
	return s.describeFCD(d), nil
}

func (s *Sim) vslmRetrieveMany(c *call, req *vslm.VslmRetrieveVStorageObjects) (results []vslm.VslmVsoVStorageObjectResult, err error) {
	s.catalog.catchUp()
	for _, id := range req.Ids {
		if entry := s.catalog.entries[id.Id]; entry != nil && !entry.datastore.hiddenFrom(c.session) {
			results = append(results, entry.VslmVsoVStorageObjectResult)
		} else {
			results = append(results, vslm.VslmVsoVStorageObjectResult{Id: id, Error: localize(notFound())})
		}
	}
	return results, nil
}

// vslmList answers in order of ID, so that a client pages by asking for greater ones.
func (s *Sim) vslmList(c *call, req *vslm.VslmListVStorageObjectForSpec) (*vslm.VslmVsoVStorageObjectQueryResult, error) {
	s.catalog.catchUp()
	var found []vslm.VslmVsoVStorageObjectResult
	for _, entry := range s.catalog.entries {
		fails := func(query vslm.VslmVsoVStorageObjectQuerySpec) bool { return !entry.matches(query) }
		if !entry.datastore.hiddenFrom(c.session) && !slices.ContainsFunc(req.Query, fails) {
			found = append(found, entry.VslmVsoVStorageObjectResult)
		}
	}
	slices.SortFunc(found, func(a, b vslm.VslmVsoVStorageObjectResult) int { return cmp.Compare(a.Id.Id, b.Id.Id) })
	n := min(len(found), s.pageLimit(req.MaxResult))
	result := &vslm.VslmVsoVStorageObjectQueryResult{AllRecordsReturned: n == len(found), QueryResults: found[:n]}
	for _, r := range found[:n] {
		result.Id = append(result.Id, r.Id)
	}
	return result, nil
}

func (e *catalogEntry) matches(query vslm.VslmVsoVStorageObjectQuerySpec) bool {
	for _, have := range e.values(query.QueryField) {
		for _, want := range query.QueryValue {
			order := cmp.Compare(have, want)
			if query.QueryField == "capacity" {
				order = cmp.Or(cmp.Compare(len(have), len(want)), order)
			}
			if holds(query.QueryOperator, have, want, order) {
				return true
			}
		}
	}
	return false
}

func holds(operator, have, want string, order int) bool {
	switch operator {
	case "equals":
		return order == 0
	case "notEquals":
		return order != 0
	case "lessThan":
		return order < 0
	case "lessThanOrEqual":
		return order <= 0
	case "greaterThan":
		return order > 0
	case "greaterThanOrEqual":
		return order >= 0
	case "contains":
		return strings.Contains(have, want)
	case "startsWith":
		return strings.HasPrefix(have, want)
	}
	return operator == "endsWith" && strings.HasSuffix(have, want)
}

func (e *catalogEntry) values(field string) (values []string) {
	switch field {
	case "id":
		return []string{e.Id.Id}
	case "name":
		return []string{e.Name}
	case "capacity":
		return []string{strconv.FormatInt(e.CapacityInMB, 10)}
	case "createTime":
		return []string{e.CreateTime.Format(time.RFC3339Nano)}
	case "datastoreMoId":
		return []string{e.datastore.ref.Value}
	}
	for _, pair := range e.Metadata {
		switch field {
		case "metadataKey":
			values = append(values, pair.Key)
		case "metadataValue":
			values = append(values, pair.Value)
		}
	}
	return values
}

func (s *Sim) vslmMetadata(c *call, req *vslm.VslmRetrieveVStorageObjectMetadata) ([]types.KeyValue, error) {
	d, err := s.vslmDisk(c, req.Id)
	if err != nil {
		return nil, err
	}
	return d.pairs(req.Prefix), nil
}

func (s *Sim) vslmMetadataValue(c *call, req *vslm.VslmRetrieveVStorageObjectMetadataValue) (string, error) {
	d, err := s.vslmDisk(c, req.Id)
	if err != nil {
		return "", err
	}
	value, ok := d.metadata[req.Key]
	if !ok {
		return "", faultf(&types.KeyNotFound{Key: req.Key}, "The key %s was not found.", req.Key)
	}
	return value, nil
}

func (s *Sim) vslmUpdateMetadataTask(c *call, req *vslm.VslmUpdateVStorageObjectMetadata_Task) (ref, error) {
	d, err := s.vslmDisk(c, req.Id)
	if err != nil {
		return ref{}, err
	}
	t, err := s.updateMetadataTask(c, &types.VCenterUpdateVStorageObjectMetadataEx_Task{
		Id: req.Id, Datastore: s.own(d.datastore).ref, Metadata: req.Metadata, DeleteKeys: req.DeleteKeys,
	})
	return ref{Type: "VslmTask", Value: t.Value}, err
}

func (s *Sim) vslmTaskInfo(c *call, _ *vslm.VslmQueryInfo) (*vslm.VslmTaskInfo, error) {
	o, err := s.lookup(c.session, ref{Type: "Task", Value: c.this.Value})
	if err != nil {
		return nil, err
	}
	info, _ := s.property(c.session, o, "info").(types.TaskInfo)
	return &vslm.VslmTaskInfo{
		Key: info.Key, Task: c.this, DescriptionId: info.DescriptionId, State: vslm.VslmTaskInfoState(info.State),
		Error: info.Error, Result: info.Result, QueueTime: info.QueueTime, StartTime: info.StartTime, CompleteTime: info.CompleteTime,
	}, nil
}

func (s *Sim) vslmTaskResult(c *call, _ *vslm.VslmQueryTaskResult) (types.AnyType, error) {
	info, err := s.vslmTaskInfo(c, nil)
	if err != nil {
		return nil, err
	}
	return info.Result, nil
}
