package lab

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
)

// Expose serves the lab's API server and vCenters on the host's loopback, and writes the two files that lead there:
// a kubeconfig, and a configuration file for the driver's commands. Only one lab in a sandbox can be exposed.
func (l *Lab) Expose(kubeconfig, driverConfig string) error {
	s := l.sandbox
	go forwardAll(s.apiServerPort, l.network.apiServer())
	for index := range l.VCenters.Sims {
		go forwardAll(s.vCenterPorts[index], l.network.vCenter(index))
	}
	config := l.configAt(l.options.Config, func(index int) string { return s.vCenterPorts[index].Addr().String() })
	return errors.Join(l.writeKubeconfig(kubeconfig, adminUser, s.apiServerPort.Addr().String()), os.WriteFile(driverConfig, []byte(config), 0o600))
}

// A hostPort is a listener on the host's loopback, which a sandbox inherits.
type hostPort struct {
	listener *net.Listener
	ip       net.IP
}

// hostPorts are in the order of their descriptors. Each vCenter has an address of its own, since the driver knows it by that.
func (s *Sandbox) hostPorts() []hostPort {
	ports := []hostPort{{&s.apiServerPort, net.IPv4(127, 0, 0, 1)}}
	for index := range s.vCenterPorts {
		ports = append(ports, hostPort{&s.vCenterPorts[index], net.IPv4(127, 0, 0, byte(1+index))})
	}
	return ports
}

// listen returns a listening socket for a child process to inherit.
func (p hostPort) listen() (*os.File, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: p.ip})
	if err != nil {
		return nil, err
	}
	defer func() { _ = listener.Close() }()
	return listener.File()
}

func (s *Sandbox) inheritHostPorts() error {
	const firstInherited = 3
	for i, port := range s.hostPorts() {
		file := os.NewFile(uintptr(firstInherited+i), "host port")
		listener, err := net.FileListener(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		*port.listener = listener
	}
	return nil
}

func forwardAll(from net.Listener, to netip.AddrPort) {
	for {
		client, err := from.Accept()
		if err != nil {
			return
		}
		go forward(client, to)
	}
}

func forward(client net.Conn, to netip.AddrPort) {
	defer func() { _ = client.Close() }()
	server, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(to))
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
