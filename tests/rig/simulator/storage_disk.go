package simulator

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

const (
	thin      = string(types.BaseConfigInfoDiskFileBackingInfoProvisioningTypeThin)
	lazyThick = string(types.BaseConfigInfoDiskFileBackingInfoProvisioningTypeLazyZeroedThick)
	eager     = string(types.BaseConfigInfoDiskFileBackingInfoProvisioningTypeEagerZeroedThick)
	maxDiskMB = 62 << 20
)

type storage struct {
	byID, byPath map[string]*disk
	policies     []*policy
	catalog      catalog
}

// disk is a VMDK. It is an FCD if it has an ID.
type disk struct {
	serial                                    int
	id, name, path, uuid, file, provisioning  string
	datastore                                 *datastore
	sizeMB                                    int64
	created                                   time.Time
	boot, keep, changeTracking, noRelocations bool
	metadata                                  map[string]string
	policy                                    *policy
	snapshots                                 []*diskSnapshot
	hiddenDelta                               bool // left by a failed deletion of a snapshot
	holders                                   []*vm
	strayLocks                                []*strayLock
}

type diskSnapshot struct {
	id, description, file string
	sizeMB                int64
	created               time.Time
}

type policy struct {
	id, name   string
	datastores []*datastore
	encryption bool
}

// encrypts is false for nil, which stands for a datastore's default policy.
func (p *policy) encrypts() bool { return p != nil && p.encryption }

func formatUUID(digits string) string {
	return digits[:8] + "-" + digits[8:12] + "-" + digits[12:16] + "-" + digits[16:20] + "-" + digits[20:]
}

func uuidWithPrefix(prefix string) string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return formatUUID(prefix + hex.EncodeToString(b[:])[len(prefix):])
}

func newUUID() string        { return uuidWithPrefix("") }
func newBackingUUID() string { return uuidWithPrefix("6000C29") }

func (s *Sim) buildStorage() error {
	for _, spec := range s.opts.Policies {
		p := &policy{id: newUUID(), name: spec.Name, encryption: spec.Encrypts}
		for _, name := range spec.Datastores {
			ds, err := s.datastoreNamed(name)
			if err != nil {
				return fmt.Errorf("policy %s: %w", spec.Name, err)
			}
			p.datastores = append(p.datastores, ds)
		}
		s.policies = append(s.policies, p)
	}
	for i := range s.opts.Disks {
		d := s.newDisk(fmt.Sprintf("premade-%d", i+1), s.datastores[i%len(s.datastores)], 1024)
		d.id, d.path, d.keep = newUUID(), d.datastore.newPath(""), true
		maps.Copy(d.metadata, s.opts.DiskMetadata)
		s.store(d)
	}
	return nil
}

func (s *Sim) newDisk(name string, ds *datastore, sizeMB int64) *disk {
	if ds.export.sim != s {
		ds = ds.export
	}
	return &disk{
		serial: s.next(), name: name, datastore: ds, sizeMB: sizeMB, uuid: newBackingUUID(), file: s.newFile(),
		provisioning: thin, created: time.Now().UTC(), metadata: map[string]string{},
	}
}

func (s *Sim) newFile() string { return filepath.Join(s.diskDir(), fmt.Sprintf("%d.img", s.next())) }

// store makes a disk exist.
func (s *Sim) store(d *disk) {
	d.enter()
	s.charge(d, d.sizeMB)
	s.diskChanged(d)
}

// enter lets every vCenter that mounts the disk's datastore find it by its path and its ID.
func (d *disk) enter() {
	for _, s := range d.datastore.vCenters() {
		s.index(d)
	}
}

func (s *Sim) index(d *disk) {
	s.byPath[d.path] = d
	if d.id != "" {
		s.byID[d.id] = d
	}
}

// leave undoes enter, and tells the catalogs.
func (d *disk) leave() {
	for _, s := range d.datastore.vCenters() {
		delete(s.byPath, d.path)
		delete(s.byID, d.id)
		s.catalog.remove(d)
	}
}

func (s *Sim) erase(d *disk) {
	d.leave()
	s.charge(d, -d.sizeMB)
	s.noteFailure(os.RemoveAll(d.file))
	for _, sn := range d.snapshots {
		s.noteFailure(os.RemoveAll(sn.file))
	}
}

func (s *Sim) exists(d *disk) bool { return s.byPath[d.path] == d }

func (s *Sim) diskChanged(d *disk) {
	for _, each := range d.datastore.vCenters() {
		each.catalog.put(d, each.own(d.datastore))
	}
	for _, v := range d.holders {
		s.touch(&v.object)
		for _, sn := range v.snapshots {
			s.touch(&sn.object)
		}
	}
}

// backingChanged is diskChanged for a change that also rewrites the configuration of the disk's VMs.
func (s *Sim) backingChanged(d *disk) {
	s.diskChanged(d)
	for _, v := range d.holders {
		s.reconfigured(v)
	}
}

func (s *Sim) diskCalled(idOrPath string) (*disk, error) {
	if d := s.byID[idOrPath]; d != nil {
		return d, nil
	}
	if d := s.byPath[idOrPath]; d != nil {
		return d, nil
	}
	return nil, fmt.Errorf("no disk has the ID or path %q", idOrPath)
}

func (d *disk) label() string {
	if d.id != "" {
		return d.id
	}
	return d.path
}

// attached reports whether a VM that vCenter knows, or one that writes, lists the disk, or a silent host has its lock.
func (d *disk) attached() bool {
	return len(d.strayLocks) > 0 || slices.ContainsFunc(d.holders, (*vm).counts)
}

// hasLostConsumer reports whether a VM in the inventory lists the disk from a silent host.
func (d *disk) hasLostConsumer() bool {
	return slices.ContainsFunc(d.holders, func(v *vm) bool { return v.registered && v.host.silent() })
}

func (s *Sim) move(d *disk, to *datastore, dir, provisioning string) error {
	if err := s.admit(to, d.sizeMB, provisioning); err != nil {
		return err
	}
	for _, v := range d.holders {
		if !v.host.mounts(to) {
			return to.invalid("is not mounted on host " + v.host.name)
		}
	}
	if slices.ContainsFunc(d.holders, func(v *vm) bool { return !s.knows(v) && v.writes() }) {
		return fileLocked(d.path)
	}
	s.relocate(d, to, dir, provisioning)
	return nil
}

func (s *Sim) relocate(d *disk, to *datastore, dir, provisioning string) {
	for _, each := range d.datastore.vCenters() {
		delete(each.byPath, d.path)
		if !slices.Contains(to.vCenters(), each) {
			delete(each.byID, d.id)
			each.catalog.remove(d)
		}
	}
	s.charge(d, -d.sizeMB)
	d.datastore, d.path, d.provisioning = to.export, to.export.newPath(dir), provisioning
	s.store(d)
	s.backingChanged(d)
}

// checkGrowth fails unless the disk can take the new size.
func (s *Sim) checkGrowth(d *disk, sizeMB int64) error {
	if sizeMB < d.sizeMB || sizeMB > maxDiskMB {
		return invalidArgument("newCapacityInMB")
	}
	if d.runningPoint() != d.path {
		return invalidState()
	}
	if err := s.checkDependent(d); err != nil {
		return err
	}
	return s.admit(d.datastore, sizeMB-d.sizeMB, d.provisioning)
}

// checkDependent fails for a disk that is attached in an independent mode.
func (s *Sim) checkDependent(d *disk) error {
	for _, v := range d.holders {
		if v.counts() && v.slotOf(d).independent() && !s.opts.Assumptions.IndependentDisksSnapshotAndGrow {
			return invalidState()
		}
	}
	return nil
}

func (s *Sim) grow(d *disk, sizeMB int64) error {
	s.charge(d, sizeMB-d.sizeMB)
	d.sizeMB = sizeMB
	s.backingChanged(d)
	if err := d.materialize(); err != nil {
		return err
	}
	for _, v := range d.holders {
		if a := v.slotOf(d); s.showsGuest(v, a) {
			if err := v.guest.Grown(int(a.bus), int(a.unit)); err != nil {
				return err
			}
		}
	}
	return nil
}

// setBackingUUID takes the UUID with any spacing, as in "60 00 C2 9b ...".
func (s *Sim) setBackingUUID(d *disk, uuid string) error {
	digits := strings.ToLower(strings.NewReplacer(" ", "", "-", "").Replace(uuid))
	rest, ok := strings.CutPrefix(digits, "6000c29")
	if _, err := hex.DecodeString(digits); err != nil || len(digits) != 32 || !ok {
		return invalidArgument("uuid")
	}
	d.uuid = formatUUID("6000C29" + rest)
	s.diskChanged(d)
	return nil
}

// policyIn finds the policy that a spec names, if it names one.
func (s *Sim) policyIn(specs []types.BaseVirtualMachineProfileSpec) (*policy, error) {
	for _, spec := range specs {
		defined, ok := spec.(*types.VirtualMachineDefinedProfileSpec)
		if !ok {
			continue
		}
		p := s.policyWithID(defined.ProfileId)
		if p == nil && !s.opts.Assumptions.UnknownPolicyAccepted {
			return nil, invalidArgument("profile")
		}
		return p, nil
	}
	return nil, nil
}

func (s *Sim) policyWithID(id string) *policy {
	for _, p := range s.policies {
		if p.id == id {
			return p
		}
	}
	return nil
}
