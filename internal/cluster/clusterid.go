package cluster

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
)

// The official driver keeps the cluster-id that it has generated in this ConfigMap, in its own namespace.
const (
	idConfigMap = "vsphere-csi-cluster-id"
	idKey       = "clusterID"
)

// idNamespaces are where the official driver is installed. No others are searched, since the cluster-id decides which
// disks may be deleted, and any tenant can make a ConfigMap.
var idNamespaces = []string{"vmware-system-csi", metav1.NamespaceSystem}

// CompleteID fills in a cluster-id that the configuration from source leaves out. Under the official driver's name it takes the
// one which that driver has generated. Otherwise it takes the UID of the kube-system namespace, which lasts as long as the
// cluster does. kube may be nil.
func CompleteID(ctx context.Context, kube kubernetes.Interface, driverName string, cfg *config.Config, source string) error {
	if cfg.ClusterID != "" {
		return nil
	}
	if kube == nil {
		return fmt.Errorf("%s: cluster-id in [Global] is required without Kubernetes", source)
	}
	if driverName == takeover.DriverName {
		id, from, err := generatedID(ctx, kube)
		if err != nil {
			return fmt.Errorf("%s has no cluster-id, and %w; set cluster-id in [Global]", source, err)
		}
		if id != "" {
			cfg.ClusterID = id
			cfg.Warnings = append(cfg.Warnings, fmt.Sprintf("%s: cluster-id %q is from ConfigMap %s; copy it to [Global] before you delete that or its namespace", source, id, from))
			return nil
		}
	}
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("the configuration file has no cluster-id, and the stand-in for it cannot be read: %w", err)
	}
	cfg.ClusterID = string(namespace.UID)
	return nil
}

// generatedID returns the official driver's cluster-id and the ConfigMap that has it, or "" if there is no such ConfigMap.
func generatedID(ctx context.Context, kube kubernetes.Interface) (id, from string, _ error) {
	for _, namespace := range idNamespaces {
		name := namespace + "/" + idConfigMap
		found, err := kube.CoreV1().ConfigMaps(namespace).Get(ctx, idConfigMap, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return "", "", fmt.Errorf("ConfigMap %s cannot be read: %w", name, err)
		}
		switch own := strings.TrimSpace(found.Data[idKey]); {
		case own == "":
			return "", "", fmt.Errorf("ConfigMap %s has no %s", name, idKey)
		case id != "" && id != own:
			return "", "", fmt.Errorf("the ConfigMaps %s and %s have different ones", from, name)
		default:
			id, from = own, name
		}
	}
	return id, from, nil
}
