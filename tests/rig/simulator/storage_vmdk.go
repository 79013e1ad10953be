package simulator

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

// deltaSuffix ends the name of the file that takes a disk's writes while it has snapshots.
const deltaSuffix = "-000001.vmdk"

// runningPoint is the file that a VM has to open.
func (d *disk) runningPoint() string {
	if len(d.snapshots) > 0 || d.hiddenDelta || slices.ContainsFunc(d.holders, func(v *vm) bool { return v.pins(d) }) {
		return strings.TrimSuffix(d.path, ".vmdk") + deltaSuffix
	}
	return d.path
}

// hasRunningPoint reports whether a client's path names the disk's running point.
func (d *disk) hasRunningPoint(name string) bool {
	return path.Base(afterDatastore(name)) == path.Base(afterDatastore(d.runningPoint()))
}

func afterDatastore(name string) string {
	_, file, _ := strings.Cut(name, "]")
	return strings.TrimLeft(file, " ")
}

// splitPath takes a client's "[datastore] dir/file" apart.
func (s *Sim) splitPath(name string) (*datastore, string, error) {
	store, _, ok := strings.Cut(name, "]")
	if !ok || !strings.HasPrefix(store, "[") {
		return nil, "", faultf(&types.InvalidDatastorePath{DatastorePath: name}, "Invalid datastore path '%s'.", name)
	}
	ds, err := s.datastoreNamed(store[1:])
	if err != nil {
		return nil, "", err
	}
	file := afterDatastore(name)
	if top, _, _ := strings.Cut(file, "/"); ds.aliases[top] != "" {
		file = ds.aliases[top] + file[len(top):]
	}
	return ds, file, ds.usable()
}

// diskAt finds a disk by a client's path to its base or to its running point.
func (s *Sim) diskAt(name string) (*disk, error) {
	ds, file, err := s.splitPath(name)
	if err != nil {
		return nil, err
	}
	full := ds.export.pathOf(file)
	if d := s.byPath[full]; d != nil {
		return d, nil
	}
	if d := s.byPath[strings.TrimSuffix(full, deltaSuffix)+".vmdk"]; d != nil && d.runningPoint() == full {
		return d, nil
	}
	return nil, fileNotFound(name)
}

// vmdk finds a disk by its URL, or by a datastore path and its datacenter.
func (s *Sim) vmdk(c *call, name string, datacenter *ref) (*disk, error) {
	if datacenter == nil {
		u, err := url.Parse(name)
		if err != nil || !strings.HasPrefix(u.Path, "/folder/") {
			return nil, invalidArgument("path")
		}
		dc := s.datacenters[strings.Trim(u.Query().Get("dcPath"), "/")]
		if dc == nil {
			return nil, invalidArgument("dcPath")
		}
		name, datacenter = "["+u.Query().Get("dsName")+"] "+strings.TrimPrefix(u.Path, "/folder/"), &dc.ref
	}
	d, err := s.diskAt(name)
	if err != nil {
		return nil, err
	}
	// The same name in another datacenter is either the same export, or a datastore with files of its own.
	at := slices.IndexFunc(d.datastore.export.objects, func(ds *datastore) bool { return ds.sim == s && ds.within(*datacenter) })
	switch {
	case at >= 0:
		return d, s.require(c, &d.datastore.export.objects[at].entity, FileManagement)
	case slices.ContainsFunc(s.datastores, func(ds *datastore) bool { return ds.name == d.datastore.name && ds.within(*datacenter) }):
		return nil, fileNotFound(name)
	}
	return nil, d.datastore.invalid("is not in that datacenter")
}

// registerDisk takes any VMDK, a VM's boot disk too, and does not set keepAfterDeleteVm.
func (s *Sim) registerDisk(c *call, req *types.RegisterDisk) (types.VStorageObject, error) {
	d, err := s.vmdk(c, req.Path, nil)
	if err != nil {
		return types.VStorageObject{}, err
	}
	if d.id != "" {
		return types.VStorageObject{}, faultf(&types.AlreadyExists{Name: d.id}, "The specified key, name, or identifier '%s' already exists.", d.id)
	}
	d.id, d.name = newUUID(), cmp.Or(req.Name, strings.TrimSuffix(path.Base(afterDatastore(d.path)), ".vmdk"))
	d.enter()
	s.backingChanged(d)
	if !s.opts.Assumptions.RegistrationOutlivesReconfigure {
		s.loseIDToRunningTasks(d)
	}
	return s.describeFCD(d), nil
}

// loseIDToRunningTasks has a task that is running on one of the disk's VMs write back, when it ends, the disk
// as it was when the task began: a plain VMDK.
func (s *Sim) loseIDToRunningTasks(d *disk) {
	for _, v := range d.holders {
		if len(v.queue) == 0 || !slices.Contains(reconfigures, v.queue[0].info.Name) {
			continue
		}
		t, id := v.queue[0], d.id
		apply := t.apply
		t.apply = func(fault *Injection) (types.AnyType, error) {
			result, err := apply(fault)
			if s.byID[id] == d {
				d.leave()
				d.id, d.keep, d.metadata = "", false, map[string]string{}
				d.enter()
				s.backingChanged(d)
			}
			return result, err
		}
	}
}

var reconfigures = []string{"ReconfigVM_Task", "AttachDisk_Task", "DetachDisk_Task"}

// queryDiskUUID answers as the descriptor file spells it: "60 00 C2 9b 69 2f c9 76-74 c4 07 9e 10 87 3b f9".
// It does so also for a disk that a running VM has locked.
func (s *Sim) queryDiskUUID(c *call, req *types.QueryVirtualDiskUuid) (string, error) {
	d, err := s.vmdk(c, req.Name, req.Datacenter)
	if err != nil {
		return "", err
	}
	var pairs []string
	for pair := range slices.Chunk([]byte(strings.ReplaceAll(d.uuid, "-", "")), 2) {
		pairs = append(pairs, string(pair))
	}
	return strings.Join(pairs[:8], " ") + "-" + strings.Join(pairs[8:], " "), nil
}

func (s *Sim) setDiskUUID(c *call, req *types.SetVirtualDiskUuid) error {
	d, err := s.vmdk(c, req.Name, req.Datacenter)
	if err != nil {
		return err
	}
	if d.lockedAgainst(nil) {
		return fileLocked(req.Name)
	}
	return s.setBackingUUID(d, req.Uuid)
}

func (s *Sim) setDiskUUIDTask(c *call, req *types.SetVirtualDiskUuidEx_Task) (ref, error) {
	return s.startTask(c, job{descriptionID: "VirtualDiskManager.setVirtualDiskUuidEx", on: s.root, apply: func(*Injection) (types.AnyType, error) {
		uuid := cmp.Or(req.Uuid, newBackingUUID())
		return uuid, s.setDiskUUID(c, &types.SetVirtualDiskUuid{Name: req.Name, Datacenter: req.Datacenter, Uuid: uuid})
	}}), nil
}

// searchDatastoreTask lists the disks and folders in one folder.
func (s *Sim) searchDatastoreTask(c *call, req *types.SearchDatastore_Task) (ref, error) {
	browsed := s.objects[c.this].scope
	if err := s.require(c, browsed, Browse); err != nil {
		return ref{}, err
	}
	return s.startTask(c, job{descriptionID: "host.DatastoreBrowser.search", on: browsed, apply: func(*Injection) (types.AnyType, error) {
		ds, dir, err := s.splitPath(req.DatastorePath)
		if err != nil {
			return nil, err
		}
		prefix := ds.pathOf(strings.TrimPrefix(strings.Trim(dir, "/")+"/", "/"))
		files := s.filesUnder(prefix)
		if len(files) == 0 && dir != "" {
			return nil, fileNotFound(req.DatastorePath)
		}
		result := types.HostDatastoreBrowserSearchResults{Datastore: new(ds.ref), FolderPath: prefix}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			if req.SearchSpec == nil || matchesAny(req.SearchSpec.MatchPattern, name) {
				result.File = append(result.File, files[name])
			}
		}
		return result, nil
	}}), nil
}

func (s *Sim) filesUnder(prefix string) map[string]types.BaseFileInfo {
	files := map[string]types.BaseFileInfo{}
	for full, d := range s.byPath {
		rest, ok := strings.CutPrefix(full, prefix)
		if !ok {
			continue
		}
		name, _, isFolder := strings.Cut(rest, "/")
		if !isFolder {
			files[name] = &types.VmDiskFileInfo{FileInfo: types.FileInfo{Path: name}, CapacityKb: d.sizeMB << 10, Thin: new(d.provisioning == thin)}
			continue
		}
		folder := &types.FolderFileInfo{FileInfo: types.FileInfo{Path: name}}
		for alias, target := range d.datastore.aliases {
			if target == name {
				folder.FriendlyName = alias
			}
		}
		files[name] = folder
	}
	return files
}

func matchesAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched
	})
}
