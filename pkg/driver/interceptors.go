package driver

import (
	"context"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/protosanitizer"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"k8s.io/klog/v2"
)

const (
	queryVerbosity   = 4
	requestVerbosity = 5
)

func measure(durations *prometheus.HistogramVec) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		start := time.Now()
		resp, err := next(ctx, req)
		if _, ok := status.FromError(err); !ok {
			// As gRPC does on the wire, so that the label is the code that the caller sees.
			err = status.FromContextError(err).Err()
		}
		durations.WithLabelValues(path.Base(info.FullMethod), status.Code(err).String()).Observe(time.Since(start).Seconds())
		return resp, err
	}
}

// logCall logs each failure and each change, and gives the handler a logger that names the call.
func logCall(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	method := path.Base(info.FullMethod)
	log := klog.FromContext(ctx).WithValues("method", method)
	if m, ok := req.(proto.Message); ok {
		log = withSubjects(log, m.ProtoReflect())
		if v := log.V(requestVerbosity); v.Enabled() {
			v.Info("Call started", "request", protosanitizer.StripSecrets(withoutMountFlags(m)).String())
		}
	}
	start := time.Now()
	resp, err := next(klog.NewContext(ctx, log), req)
	took := time.Since(start).Round(time.Millisecond)
	switch {
	case err != nil:
		log.Error(err, "Call failed", "took", took)
	case isQuery(method):
		log.V(queryVerbosity).Info("Call succeeded", "took", took)
	default:
		log.Info("Call succeeded", "took", took)
	}
	return resp, err
}

func isQuery(method string) bool {
	return method == "Probe" || strings.Contains(method, "Get") || strings.Contains(method, "List")
}

func withSubjects(log klog.Logger, req protoreflect.Message) klog.Logger {
	for _, name := range []protoreflect.Name{"name", "volume_id", "source_volume_id", "snapshot_id", "node_id"} {
		if field := req.Descriptor().Fields().ByName(name); field != nil && req.Has(field) {
			log = log.WithValues(field.JSONName(), req.Get(field).String())
		}
	}
	return log
}

// withoutMountFlags hides what the spec calls sensitive but does not mark as secret.
func withoutMountFlags(req proto.Message) proto.Message {
	req = proto.Clone(req)
	var capabilities []*csi.VolumeCapability
	switch r := req.(type) {
	case interface{ GetVolumeCapability() *csi.VolumeCapability }:
		capabilities = append(capabilities, r.GetVolumeCapability())
	case interface {
		GetVolumeCapabilities() []*csi.VolumeCapability
	}:
		capabilities = r.GetVolumeCapabilities()
	}
	for _, c := range capabilities {
		if len(c.GetMount().GetMountFlags()) > 0 {
			c.GetMount().MountFlags = []string{"***stripped***"}
		}
	}
	return req
}

// recoverPanic keeps one call's bug from ending the calls for every other volume.
func recoverPanic(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (resp any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			klog.FromContext(ctx).Error(nil, "Call panicked", "cause", cause, "stack", string(debug.Stack()))
			resp, err = nil, status.Errorf(codes.Internal, "%s hit a bug in the driver; the plugin's log has the stack trace", path.Base(info.FullMethod))
		}
	}()
	return next(ctx, req)
}
