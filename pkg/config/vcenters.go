package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

const defaultPort = 443

// address is a vCenter as the file first names it. The port is 0 if the name has none.
type address struct {
	position
	host string
	port int
}

// vCenters returns the vCenters in the order of the file. What a section lacks or leaves empty comes from [Global].
func (r *reader) vCenters(sections []section, found map[scope]settings) []VCenter {
	global := r.withEnvironment(found[scope{name: sectionGlobal}])
	var all []VCenter
	for _, at := range r.addresses(sections, global["vcenterip"]) {
		s := settings{}
		maps.Copy(s, global)
		maps.Copy(s, found[scope{sectionVCenter, at.host}])
		all = append(all, r.vCenter(at, s))
	}
	return all
}

func (r *reader) vCenter(at address, s settings) VCenter {
	port := r.number(s["port"], 1, 65535)
	if port != 0 && at.port != 0 && port != at.port {
		r.fail(s["port"].position, "port differs from the port in the address on line %d; remove one of them", at.line)
	}
	v := VCenter{
		Host:        at.host,
		Port:        cmp.Or(at.port, port, defaultPort),
		User:        r.text(s["user"]),
		Password:    Secret(s["password"].value),
		Datacenters: r.list(s["datacenters"]),
		Datastores:  r.list(s["datastores"]),
		CAFile:      r.text(s["ca-file"]),
		Insecure:    r.flag(s["insecure-flag"]),
	}
	if !v.Insecure {
		v.Thumbprint = r.thumbprint(s["thumbprint"])
	}
	if v.User == "" {
		r.fail(at.position, `vCenter %s has no user; add user = "name@vsphere.local" under its section, or set VSPHERE_USER`, at.host)
	}
	if v.Password == "" {
		r.fail(at.position, `vCenter %s has no password; add password = "..." under its section, or set VSPHERE_PASSWORD`, at.host)
	}
	return v
}

// addresses finds each vCenter once. Like the official driver, it takes VCenterIP from [Global] if no section names one.
func (r *reader) addresses(sections []section, fallback entry) []address {
	named := slices.DeleteFunc(slices.Clone(sections), func(s section) bool { return s.name != sectionVCenter })
	if len(named) == 0 && fallback.value != "" {
		named = []section{{position: fallback.position, label: fallback.value}}
	}
	if len(named) == 0 && r.err == nil {
		r.err = fmt.Errorf(`%s: no vCenter is named; add a section [VirtualCenter "host"] with user and password`, r.path)
	}
	var all []address
	for _, s := range named {
		host, port, err := splitAddress(s.label)
		earlier := slices.IndexFunc(all, func(a address) bool { return a.host == host })
		switch {
		case err != nil:
			r.fail(s.position, "%w", err)
		case earlier >= 0:
			if cmp.Or(port, defaultPort) != cmp.Or(all[earlier].port, defaultPort) {
				r.fail(s.position, "%w on one host: %s has another port on line %d; give each vCenter a name of its own", ErrSeveralVCenters, host, all[earlier].line)
			}
		case r.onlyOne && len(all) > 0:
			r.fail(s.position, "%w: %s here, and %s on line %d; keep the one that runs this cluster's nodes", ErrSeveralVCenters, host, all[0].host, all[0].line)
		default:
			all = append(all, address{s.position, host, port})
		}
	}
	return all
}
