package driver

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/vmdk-csi/vmdk-csi/internal/handle"
)

// The CSI spec sets the first three. It leaves paths to the operating system.
const (
	maxString      = 128
	maxNodeID      = 256
	maxCollection  = 4 << 10 // all the text of a map or of the mount flags
	maxPath        = 4095
	maxRequestSize = 1 << 20
)

func enforceLimits(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if m, ok := req.(proto.Message); ok {
		if err := checkMessage(m.ProtoReflect()); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
	}
	return next(ctx, req)
}

// checkMessage names the offending field but never its value, which may be a secret.
func checkMessage(m protoreflect.Message) error {
	for field, value := range m.Range {
		if err := checkField(field, value); err != nil {
			return err
		}
	}
	return nil
}

func checkField(field protoreflect.FieldDescriptor, value protoreflect.Value) error {
	name := string(field.Name())
	switch {
	case field.IsMap():
		var texts []string
		for k, v := range value.Map().Range {
			texts = append(texts, k.String(), v.String())
		}
		return checkText(name, maxCollection, texts...)
	case field.IsList() && field.Kind() == protoreflect.StringKind:
		texts := make([]string, value.List().Len())
		for i := range texts {
			texts[i] = value.List().Get(i).String()
		}
		return checkText(name, maxCollection, texts...)
	case field.IsList() && field.Kind() == protoreflect.MessageKind:
		for i := range value.List().Len() {
			if err := checkMessage(value.List().Get(i).Message()); err != nil {
				return fmt.Errorf("%s[%d].%w", name, i, err)
			}
		}
	case field.Kind() == protoreflect.MessageKind:
		if err := checkMessage(value.Message()); err != nil {
			return fmt.Errorf("%s.%w", name, err)
		}
	case field.Kind() == protoreflect.StringKind:
		return checkText(name, stringLimit(name, value.String()), value.String())
	}
	return nil
}

func stringLimit(field, value string) int {
	switch {
	// Kubernetes sends an in-tree volume's path as its ID, however long that is.
	case strings.HasSuffix(field, "_path"), strings.HasSuffix(field, "volume_id") && handle.IsPath(value):
		return maxPath
	case field == "node_id":
		return maxNodeID
	}
	return maxString
}

func checkText(field string, limit int, texts ...string) error {
	size := 0
	for _, text := range texts {
		if strings.ContainsRune(text, 0) {
			return fmt.Errorf("%s holds a NUL byte", field)
		}
		size += len(text)
	}
	if size > limit {
		return fmt.Errorf("%s has %d bytes, and the limit is %d", field, size, limit)
	}
	return nil
}
