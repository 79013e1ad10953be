package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
)

const (
	maxSocketPath       = 107 // sockaddr_un's sun_path, less the final NUL
	socketCheckInterval = time.Second
)

// socketPath takes unix://PATH, unix:PATH or an absolute path.
func socketPath(endpoint string) (string, error) {
	path, isUnix := strings.CutPrefix(endpoint, "unix:")
	if isUnix {
		path = strings.TrimPrefix(path, "//")
	}
	if path == "" || !isUnix && !filepath.IsAbs(path) {
		return "", fmt.Errorf("endpoint %q is not a Unix socket; write unix:///path/to/csi.sock", endpoint)
	}
	return path, nil
}

// socket keeps a gRPC server reachable at a path. One goroutine at a time may use it.
type socket struct {
	path     string
	server   *grpc.Server
	listener *net.UnixListener
	file     fs.FileInfo
}

// open listens on a new socket file. Connections made through an earlier one go on.
func (s *socket) open() error {
	if len(s.path) > maxSocketPath {
		return fmt.Errorf("socket path %s has %d bytes, and Linux allows %d; choose a shorter one", s.path, len(s.path), maxSocketPath)
	}
	s.close()
	if err := os.MkdirAll(filepath.Dir(s.path), 0o750); err != nil {
		return fmt.Errorf("make the directory of socket %s: %w", s.path, err)
	}
	if old, err := os.Lstat(s.path); err == nil {
		if old.Mode().Type() != fs.ModeSocket {
			return fmt.Errorf("%s exists and is not a socket; move it or choose another path", s.path)
		}
		if err := os.Remove(s.path); err != nil {
			return fmt.Errorf("remove the previous socket: %w", err)
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.path, Net: "unix"})
	if err != nil {
		return err
	}
	// By the time we close it, the path may be a successor's.
	listener.SetUnlinkOnClose(false)
	s.listener = listener
	// If the file has gone already, the next check makes it again.
	s.file, _ = os.Lstat(s.path)
	go func() {
		err := s.server.Serve(listener)
		if err != nil && !errors.Is(err, net.ErrClosed) && !errors.Is(err, grpc.ErrServerStopped) {
			klog.ErrorS(err, "Stopped accepting connections", "socket", s.path)
		}
	}()
	return nil
}

func (s *socket) close() {
	if s.listener == nil {
		return
	}
	if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
		_ = os.Remove(s.path)
	}
	_ = s.listener.Close()
	s.listener = nil
}

func (s *socket) removed() bool {
	_, err := os.Lstat(s.path)
	return errors.Is(err, fs.ErrNotExist)
}

// run makes the socket again whenever it is removed. It fails if it cannot, as when the directory that is mounted
// into the container was deleted: only a new container mends that.
func (s *socket) run(ctx context.Context) error {
	defer s.stop()
	tick := time.NewTicker(socketCheckInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
		if s.removed() {
			klog.FromContext(ctx).Info("The socket was removed; making it again", "socket", s.path)
			if err := s.open(); err != nil {
				return err
			}
		}
	}
}

func (s *socket) stop() {
	s.close()
	drained := make(chan struct{})
	go func() {
		s.server.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-time.After(stopTimeout):
		klog.InfoS("Abandoning the calls that still run; their callers will retry", "socket", s.path)
		// Stop can wait behind GracefulStop for a handler that is stuck in the kernel.
		go s.server.Stop()
	}
}
