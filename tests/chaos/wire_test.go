package chaos

import (
	"net"
	"sync"
	"sync/atomic"
)

// switchboard serves the simulator on a port for each controller, so that the test can tell when
// all that a killed one had sent has been served.
type switchboard struct {
	net.Listener // the administrator's
	lines        []*line
	accepted     chan net.Conn
	closed       chan struct{}
	close        sync.Once
}

type line struct {
	net.Listener
	open  atomic.Int64
	conns sync.Map // of *countedConn
}

// uncountAll is for connections that deliver nothing more, and that the simulator does not close: they
// are silenced, or it holds their requests.
func (l *line) uncountAll() {
	for conn := range l.conns.Range {
		conn.(*countedConn).uncount()
	}
}

func newSwitchboard(ip net.IP, lines int) (*switchboard, error) {
	s := &switchboard{accepted: make(chan net.Conn), closed: make(chan struct{})}
	for range lines + 1 {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip})
		if err != nil {
			return nil, err
		}
		l := &line{Listener: listener}
		s.Listener, s.lines = listener, append(s.lines, l)
		go s.answer(l)
	}
	return s, nil
}

func (s *switchboard) answer(l *line) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		l.open.Add(1)
		counted := &countedConn{Conn: conn}
		counted.uncount = sync.OnceFunc(func() {
			l.open.Add(-1)
			l.conns.Delete(counted)
		})
		l.conns.Store(counted, true)
		select {
		case s.accepted <- counted:
		case <-s.closed:
			_ = conn.Close()
		}
	}
}

func (s *switchboard) Accept() (net.Conn, error) {
	select {
	case conn := <-s.accepted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *switchboard) Close() error {
	s.close.Do(func() { close(s.closed) })
	for _, l := range s.lines {
		_ = l.Close()
	}
	return nil
}

type countedConn struct {
	net.Conn
	uncount func()
}

func (c *countedConn) Close() error {
	defer c.uncount()
	return c.Conn.Close()
}
