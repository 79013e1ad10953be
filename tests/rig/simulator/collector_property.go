package simulator

import (
	"reflect"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// fieldKey is a property of a struct type.
type fieldKey struct {
	t        reflect.Type
	property string
}

// fieldIndex finds a property's field, or returns nil. The search through embedded structs is costly, so it is cached.
func (s *Sim) fieldIndex(t reflect.Type, property string) []int {
	key := fieldKey{t, property}
	if index, ok := s.fieldIndexes[key]; ok || property == "" || t.Kind() != reflect.Struct {
		return index
	}
	field, _ := t.FieldByName(strings.ToUpper(property[:1]) + property[1:])
	s.fieldIndexes[key] = field.Index
	return field.Index
}

// managedTypes are the types that a client may name, and lineages the types that each is or extends.
var managedTypes, lineages = func() (map[string]reflect.Type, map[string][]string) {
	all, lineages := map[string]reflect.Type{}, map[string][]string{}
	for _, leaf := range []mo.Reference{
		mo.ServiceInstance{}, mo.SessionManager{}, mo.AuthorizationManager{}, mo.SearchIndex{}, mo.TaskManager{}, mo.Task{},
		mo.PropertyCollector{}, mo.PropertyFilter{}, mo.ViewManager{}, mo.ListView{}, mo.ContainerView{}, mo.EventManager{},
		mo.Datacenter{}, mo.ClusterComputeResource{}, mo.HostSystem{}, mo.VirtualApp{}, mo.VirtualMachine{}, mo.VirtualMachineSnapshot{},
		mo.StoragePod{}, mo.Datastore{}, mo.HostDatastoreBrowser{}, mo.VirtualDiskManager{}, mo.VcenterVStorageObjectManager{},
		mo.OpaqueNetwork{}, mo.DistributedVirtualPortgroup{}, mo.VmwareDistributedVirtualSwitch{},
	} {
		chain := []reflect.Type{reflect.TypeOf(leaf)}
		for parent := chain[0].Field(0); parent.Anonymous; parent = parent.Type.Field(0) {
			chain = append(chain, parent.Type)
		}
		var lineage []string
		for _, t := range slices.Backward(chain) {
			lineage = append(lineage, t.Name())
			all[t.Name()], lineages[t.Name()] = t, lineage
		}
	}
	return all, lineages
}()

func isA(kind, ancestor string) bool { return slices.Contains(lineages[kind], ancestor) }

// checkPaths fails for a path that the declared type of a managed object does not have.
func (s *Sim) checkPaths(kind string, paths ...string) error {
	root := managedTypes[kind]
	if root == nil {
		return faultf(&types.InvalidType{Argument: kind}, "The type %s is not known.", kind)
	}
	for _, path := range paths {
		t := root
		for name := range strings.SplitSeq(path, ".") {
			if t.Kind() == reflect.Pointer {
				t = t.Elem()
			}
			if base, ok := types.TypeFunc()(strings.TrimPrefix(t.Name(), "Base")); ok && t.Kind() == reflect.Interface {
				t = base
			}
			index := s.fieldIndex(t, name)
			if index == nil {
				return faultf(&types.InvalidProperty{Name: path}, "%s has no property %s.", kind, path)
			}
			t = t.FieldByIndex(index).Type
		}
	}
	return nil
}

func allProperties(kind string) (names []string) {
	for _, field := range reflect.VisibleFields(managedTypes[kind]) {
		if !field.Anonymous && field.Name != "Self" {
			names = append(names, strings.ToLower(field.Name[:1])+field.Name[1:])
		}
	}
	return names
}

func indirect(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return v
}

// field reads a property as the model holds it. The result is invalid if the property is unset.
func (s *Sim) field(se *session, o *object, path string) reflect.Value {
	// Like vCenter's, this list changes without a word to those who watch the object.
	if path == "recentTask" {
		return reflect.ValueOf(s.recentTasks(o.ref))
	}
	if path == "vm" && o.ref.Type == "Datastore" {
		return reflect.ValueOf(s.vmsOn(o.ref))
	}
	v := reflect.ValueOf(o.properties())
	if o.ref == *s.content.SessionManager && se != nil {
		v = reflect.ValueOf(mo.SessionManager{CurrentSession: new(se.info)})
	}
	for name := range strings.SplitSeq(path, ".") {
		if v = indirect(v); !v.IsValid() {
			return v
		}
		index := s.fieldIndex(v.Type(), name)
		if index == nil {
			return reflect.Value{}
		}
		v = v.FieldByIndex(index)
	}
	if (v.Kind() == reflect.String || v.Kind() == reflect.Struct) && v.IsZero() {
		return reflect.Value{}
	}
	return indirect(v)
}

// property reads a property as it goes on the wire, or nil if it is unset.
func (s *Sim) property(se *session, o *object, path string) types.AnyType {
	v := s.field(se, o, path)
	if !v.IsValid() {
		return nil
	}
	if v.Kind() != reflect.Slice {
		return v.Interface()
	}
	switch list := v.Interface().(type) {
	case []ref:
		visible := slices.DeleteFunc(slices.Clone(list), func(r ref) bool { return s.objects[r] != nil && s.objects[r].hiddenFrom(se) })
		return types.ArrayOfManagedObjectReference{ManagedObjectReference: visible}
	case []string:
		return types.ArrayOfString{String: list}
	case []int32:
		return types.ArrayOfInt{Int: list}
	}
	t, ok := types.TypeFunc()("ArrayOf" + strings.TrimPrefix(v.Type().Elem().Name(), "Base"))
	if !ok {
		return nil
	}
	array := reflect.New(t).Elem()
	array.Field(0).Set(v)
	return array.Interface()
}

// refsAt reads a property that a traversal follows.
func (s *Sim) refsAt(se *session, o *object, path string) []ref {
	v := s.field(se, o, path)
	if !v.IsValid() {
		return nil
	}
	if one, ok := reflect.TypeAssert[ref](v); ok {
		return []ref{one}
	}
	many, _ := reflect.TypeAssert[[]ref](v)
	return many
}
