package admin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

// ErrDown marks the error of a vCenter that has no session, in a configuration with several.
var ErrDown = errors.New("cannot be asked")

// VCenter is a vCenter of the configuration, with a session or with the reason why it has none.
type VCenter struct {
	Host string
	// Client is nil if there is an Err.
	*vsphere.Client
	Err error

	logout func()
}

// VCenters are all those of the configuration, in its order. What one does not find may be in another.
type VCenters []VCenter

// Close ends the sessions.
func (all VCenters) Close() {
	var group sync.WaitGroup
	for _, v := range all {
		if v.Client != nil {
			group.Go(v.logout)
		}
	}
	group.Wait()
}

// Connected returns those that have logged in.
func (all VCenters) Connected() VCenters {
	return slices.DeleteFunc(slices.Clone(all), func(v VCenter) bool { return v.Client == nil })
}

// Named returns the vCenter at a host, if the configuration has it.
func (all VCenters) Named(host string) (_ VCenter, found bool) {
	if at := slices.IndexFunc(all, func(v VCenter) bool { return strings.EqualFold(v.Host, host) }); at >= 0 {
		return all[at], true
	}
	return VCenter{}, false
}

// Label returns a host for output, or "" if there is only one vCenter, which needs no naming.
func (all VCenters) Label(host string) string {
	if len(all) == 1 {
		return ""
	}
	return host
}

// Qualify adds the vCenter to the name of one of its objects, since another vCenter may use the same name.
func (all VCenters) Qualify(name, host string) string {
	if len(all) == 1 {
		return name
	}
	return name + " in " + host
}

// Answer is what one vCenter said. With several vCenters, an error names its own.
type Answer[T any] struct {
	From  VCenter
	Value T
	Err   error
}

// Answers are in the order of the configuration.
type Answers[T any] []Answer[T]

// Ask makes a call in all vCenters at once.
func Ask[T any](all VCenters, call func(VCenter) (T, error)) Answers[T] {
	answers := make(Answers[T], len(all))
	var group sync.WaitGroup
	for i, v := range all {
		group.Go(func() {
			a := &answers[i]
			if a.From, a.Err = v, all.whyDown(v); a.Err != nil {
				return
			}
			if a.Value, a.Err = call(v); a.Err != nil && len(all) > 1 {
				a.Err = fmt.Errorf("vCenter %s: %w", v.Host, a.Err)
			}
		})
	}
	group.Wait()
	return answers
}

// whyDown also covers a vCenter that is lost midway. Each of the others' disks would otherwise wait for it to reconnect.
func (all VCenters) whyDown(v VCenter) error {
	if len(all) == 1 {
		return v.Err
	}
	cause := v.Err
	if cause == nil {
		cause = v.Ready()
	}
	if cause == nil {
		return nil
	}
	// The cause loses its kind: a datacenter that a login does not find says nothing of the object that is asked about.
	return fmt.Errorf("vCenter %s %w: %s", v.Host, ErrDown, cause.Error())
}

// Sort splits answers into those that have the thing, those that deny it with this kind of error, and the rest.
func (answers Answers[T]) Sort(denial error) (found, denied, failed Answers[T]) {
	for _, a := range answers {
		switch {
		case a.Err == nil:
			found = append(found, a)
		case errors.Is(a.Err, denial):
			denied = append(denied, a)
		default:
			failed = append(failed, a)
		}
	}
	return found, denied, failed
}

// Hosts returns those of the vCenters that gave the answers.
func (answers Answers[T]) Hosts() (hosts []string) {
	for _, a := range answers {
		hosts = append(hosts, a.From.Host)
	}
	return hosts
}

// Err joins the errors in one line, or returns nil if there are none.
func (answers Answers[T]) Err() (all error) {
	for _, a := range answers {
		if all != nil && a.Err != nil {
			all = fmt.Errorf("%w; and %w", all, a.Err)
		}
		all = cmp.Or(all, a.Err)
	}
	return all
}

// ErrOf returns the first error of a kind, or nil.
func (answers Answers[T]) ErrOf(kind error) error {
	if at := slices.IndexFunc(answers, func(a Answer[T]) bool { return errors.Is(a.Err, kind) }); at >= 0 {
		return answers[at].Err
	}
	return nil
}
