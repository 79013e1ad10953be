package driver

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

const (
	firstRegistrationRetry = time.Second
	lastRegistrationRetry  = 30 * time.Second
)

var errNotRegistered = errors.New("kubelet has not registered the plugin yet; if this lasts, check the kubelet directory")

// registrar announces the plugin to kubelet, which calls every socket that appears in its registration directory.
// A restarted kubelet calls the sockets that it finds there, so that needs nothing from us.
type registrar struct {
	registration.UnimplementedRegistrationServer
	name, endpoint, dir string

	mu      sync.Mutex
	problem error         // nil while registered
	retryAt time.Time     // zero unless the last attempt failed
	backoff time.Duration // the last wait
}

func newRegistrar(o Options, pluginSocket string) (*registrar, error) {
	var err error
	if o.KubeletEndpoint != "" {
		if pluginSocket, err = socketPath(o.KubeletEndpoint); err != nil {
			return nil, err
		}
	}
	if pluginSocket, err = filepath.Abs(pluginSocket); err != nil {
		return nil, err
	}
	return &registrar{name: o.Name, endpoint: pluginSocket, dir: o.RegistrationDir, problem: errNotRegistered}, nil
}

// run offers a new socket after a failed registration, and when the socket is removed, which unregisters the plugin.
func (r *registrar) run(ctx context.Context) error {
	// node-driver-registrar uses the same file name, so taking over from another driver replaces its socket.
	s := &socket{path: filepath.Join(r.dir, r.name+"-reg.sock"), server: grpc.NewServer()}
	registration.RegisterRegistrationServer(s.server, r)
	defer s.stop()
	tick := time.NewTicker(socketCheckInterval)
	defer tick.Stop()
	for offer := true; ; offer = r.needsOffer(s.removed()) {
		if offer {
			klog.FromContext(ctx).Info("Asking kubelet to register the plugin", "socket", s.path, "endpoint", r.endpoint)
			if err := s.open(); err != nil {
				return fmt.Errorf("register with kubelet: %w", err)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		}
	}
}

func (r *registrar) needsOffer(socketRemoved bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if socketRemoved {
		r.problem = errNotRegistered
	} else if r.retryAt.IsZero() || time.Now().Before(r.retryAt) {
		return false
	}
	r.retryAt = time.Time{}
	return true
}

func (r *registrar) ready() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problem
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Kubelet is trying by itself, and a new socket now would undo its success.
	r.retryAt = time.Time{}
	return &registration.PluginInfo{
		Type:              registration.CSIPlugin,
		Name:              r.name,
		Endpoint:          r.endpoint,
		SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s.GetPluginRegistered() {
		r.problem, r.retryAt, r.backoff = nil, time.Time{}, 0
		klog.InfoS("Registered with kubelet", "driver", r.name)
	} else {
		r.problem = fmt.Errorf("kubelet refused the plugin: %s", s.GetError())
		r.backoff = min(max(2*r.backoff, firstRegistrationRetry), lastRegistrationRetry)
		r.retryAt = time.Now().Add(r.backoff)
		klog.ErrorS(r.problem, "Registration failed", "retryIn", r.backoff)
	}
	return &registration.RegistrationStatusResponse{}, nil
}
