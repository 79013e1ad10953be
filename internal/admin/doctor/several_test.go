package doctor_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/internal/admin"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/admintest"
	"github.com/vmdk-csi/vmdk-csi/pkg/driver"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

// attachedInWest makes a volume that both vCenters show, and attaches it to node-3.
func attachedInWest(east, west *admintest.Site) {
	id := admintest.NewSharedDisk(east, west, "db")
	east.Add(admintest.PV("db", driver.DefaultName, id), east.Attachment("db", "node-3"))
	west.Must(west.Attach("node-3", id))
}

func class(name string, parameters map[string]string) *storagev1.StorageClass {
	return &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: driver.DefaultName, Parameters: parameters}
}

func TestDoctorChecksEveryVCenter(t *testing.T) {
	east, west := admintest.TwoSites(t)
	attachedInWest(east, west)
	result := examine(east)
	assert.Empty(t, admintest.Problems(result))
	for _, line := range []string{"login +127.0.0.1", "login +127.0.0.2", "privileges +127.0.0.1", "privileges +127.0.0.2", "node +node-1", "node +node-4", "attachments"} {
		assert.Regexp(t, "ok +"+line, admintest.Text(t, result))
	}
	assert.Zero(t, west.Sessions())

	west.Must(west.SetEnableUUID("node-4", false))
	_, err := west.AddVM(simulator.VMSpec{Name: "copy", UUID: east.VM("node-1").UUID, PoweredOff: true})
	require.NoError(t, err)
	west.NewVolume("only in west")
	assert.ElementsMatch(t, []string{"error enable-uuid node-4", "error duplicate-uuid node-1", "warning datastore node-2"}, admintest.Problems(examine(east)))
}

func TestAVCenterThatIsDownHidesNoOtherFindingAndMakesNothingMissing(t *testing.T) {
	east, west := admintest.TwoSites(t)
	attachedInWest(east, west)
	west.NewVolume("only in west")
	east.Add(class("west", map[string]string{"datastoreurl": west.Datastore("own").URL}))
	east.Must(east.SetEnableUUID("node-2", false))
	west.SetPassword("rotated")

	result := examine(east)
	assert.ElementsMatch(t, []string{"error login 127.0.0.2", "warning unchecked nodes", "warning unchecked volumes", "error enable-uuid node-2"}, admintest.Problems(result))
	assert.Regexp(t, `(?s)cannot be asked: node-3.{1,5}node-4\n.*cannot be asked: only in west\n.*1 volume: each has its disk`, admintest.Text(t, result))
	assert.Equal(t, 1, west.Counts().FailedLogins)
}

func TestADiskIsNotCalledDetachedByAVCenterThatDoesNotHaveItsNode(t *testing.T) {
	east, west := admintest.TwoSites(t)
	attachedInWest(east, west)
	west.Must(west.SetDatastoreAccessible("both", false))
	problems := admintest.Problems(examine(east))
	assert.Contains(t, problems, "warning datastore both in 127.0.0.2")
	assert.NotContains(t, problems, "error not-attached db")
}

func TestDoctorFindsTheClassesThatFitSeveralVCentersOrNone(t *testing.T) {
	east, west := admintest.TwoSites(t)
	east.Add(class("any", nil), class("west", map[string]string{"datastoreurl": west.Datastore("own").URL}), class("none", map[string]string{"datastore": "absent"}))
	assert.ElementsMatch(t, []string{"warning several-vcenters any", "error storage-class none"}, admintest.Problems(examine(east)))

	east.InstallController("unused", "--topology-keys=site")
	for node, site := range map[string]string{"node-1": "east", "node-2": "east", "node-3": "west", "node-4": "west"} {
		east.EditNode(node, func(n *corev1.Node) { n.Labels = map[string]string{"site": site} })
	}
	assert.Equal(t, []string{"error storage-class none"}, admintest.Problems(examine(east)))
}

func TestDoctorNamesTheLabelsThatTheFilesZonesNeed(t *testing.T) {
	s := admintest.PlainSite(t)
	s.Must(s.WriteConfig(s.ConfigFile(), simulator.ConfigOptions{Extra: "[Labels]\nzone = z\nregion = r\n[TopologyCategory \"z\"]\nlabel = topology.kubernetes.io/zone\n"}))
	s.InstallController("unused")
	result := examine(s)
	assert.Equal(t, []string{"warning topology"}, admintest.Problems(result))
	assert.Regexp(t, "failure-domain.beta.kubernetes.io/region.*topology.kubernetes.io/zone", admintest.Text(t, result))
}

func TestCredentialsAndEachCAComeFromTheControllersSecrets(t *testing.T) {
	east, west := admintest.TwoSites(t)
	files := map[string][]byte{}
	for i, s := range []*admintest.Site{east, west} {
		name := []string{"east.pem", "west.pem"}[i]
		s.SetPassword("from the pod")
		ca, err := os.ReadFile(s.CAFile())
		require.NoError(t, err)
		files[name], files["mine.ini"] = ca, append(files["mine.ini"], s.Config(simulator.ConfigOptions{CAFile: "/etc/vmdk-csi/" + name})...)
	}
	files["mine.ini"] = regexp.MustCompile(`password.*`).ReplaceAll(files["mine.ini"], nil)
	secret := func(name string, data map[string][]byte) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: admin.DefaultNamespace, Name: name}, Data: data}
	}
	east.Add(secret("my-secret", files))
	east.InstallController("my-secret")
	pods := east.Kube.CoreV1().Pods(admin.DefaultNamespace)
	pod, err := pods.Get(t.Context(), "controller", metav1.GetOptions{})
	require.NoError(t, err)
	pod.Spec.Containers[1].Env = []corev1.EnvVar{{Name: "VSPHERE_PASSWORD", ValueFrom: &corev1.EnvVarSource{
		SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "credentials"}, Key: "vc.password"},
	}}}
	_, err = pods.Update(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
	east.Options.ConfigFile = ""
	assert.Contains(t, admintest.Text(t, examine(east)), "variable VSPHERE_PASSWORD from Secret vmdk-csi/credentials")

	east.Add(secret("credentials", map[string][]byte{"vc.password": []byte("from the pod")}))
	result := examine(east)
	assert.Empty(t, admintest.Problems(result))
	assert.Regexp(t, `(?s)ok +login +127.0.0.1.*ok +login +127.0.0.2`, admintest.Text(t, result))
}
