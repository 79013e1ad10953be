package cluster

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/vmdk-csi/vmdk-csi/internal/takeover"
	"github.com/vmdk-csi/vmdk-csi/pkg/config"
)

// withGeneratedIDs returns a cluster that has the official driver's ConfigMap in each of the namespaces.
func withGeneratedIDs(ids map[string]string) *fake.Clientset {
	objects := []runtime.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "kube-system", UID: "uid"}}}
	for namespace, id := range ids {
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "vsphere-csi-cluster-id"}, Data: map[string]string{"clusterID": id}})
	}
	return fake.NewClientset(objects...)
}

func TestATakeoverKeepsTheClusterIDThatTheOfficialDriverGenerated(t *testing.T) {
	for name, c := range map[string]struct {
		driver, own   string
		generated     map[string]string
		want, refusal string
	}{
		"its usual namespace":  {takeover.DriverName, "", map[string]string{"vmware-system-csi": "a"}, "a", ""},
		"kube-system":          {takeover.DriverName, "", map[string]string{"kube-system": "a"}, "a", ""},
		"a tenant's namespace": {takeover.DriverName, "", map[string]string{"shop": "a"}, "uid", ""},
		"the file comes first": {takeover.DriverName, "own", map[string]string{"vmware-system-csi": "a"}, "own", ""},
		"beside that driver":   {"csi.vmdk.dev", "", map[string]string{"vmware-system-csi": "a"}, "uid", ""},
		"two that differ":      {takeover.DriverName, "", map[string]string{"vmware-system-csi": "a", "kube-system": "b"}, "", "have different ones"},
		"an empty one":         {takeover.DriverName, "", map[string]string{"vmware-system-csi": ""}, "", "has no clusterID"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := &config.Config{ClusterID: c.own}
			err := CompleteID(t.Context(), withGeneratedIDs(c.generated), c.driver, cfg, "file")
			require.Equal(t, c.want, cfg.ClusterID)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.want == "a", len(cfg.Warnings) == 1, "only an ID that can vanish with its ConfigMap is warned of")
		})
	}
}

func TestAConfigMapThatCannotBeReadIsNotTakenForAbsent(t *testing.T) {
	kube, cfg := withGeneratedIDs(nil), &config.Config{}
	kube.PrependReactor("get", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("forbidden") })
	require.ErrorContains(t, CompleteID(t.Context(), kube, takeover.DriverName, cfg, "file"), "cannot be read: forbidden")
	require.Empty(t, cfg.ClusterID)
}
