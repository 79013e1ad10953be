package survey

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const diskID = "7c1e5a3e-0b1d-4a52-9c55-2f6d0f1f8a90"

func csiPV(driver, volumeHandle string) (pv corev1.PersistentVolume) {
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: volumeHandle}
	return pv
}

func inTreePV(name, path string) corev1.PersistentVolume {
	pv := corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.VsphereVolume = &corev1.VsphereVirtualDiskVolumeSource{VolumePath: path}
	return pv
}

func TestWhichPersistentVolumesAreOursAndWhichUseADisk(t *testing.T) {
	disk := vsphere.DiskReport{ID: diskID, Path: "[ds] kubevols/a.vmdk", Record: vsphere.Record{PV: "recorded"}}
	for name, c := range map[string]struct {
		pv   corev1.PersistentVolume
		ids  []string
		uses bool
	}{
		"ours":              {csiPV("ours", diskID), []string{diskID}, true},
		"ours, in capitals": {csiPV("ours", strings.ToUpper(diskID)), []string{diskID}, true},
		"a file share":      {csiPV("ours", "file:"+diskID), nil, false},
		"a path":            {csiPV("ours", "[DS] A.vmdk"), nil, false},
		"a path, this one":  {csiPV("ours", disk.Path), nil, true},
		"another driver's":  {csiPV("theirs", diskID), nil, true},
		"in-tree, by path":  {inTreePV("old", disk.Path), nil, true},
		"in-tree, moved":    {inTreePV("recorded", "[other] b.vmdk"), nil, true},
		"in-tree, another":  {inTreePV("old", "[ds] kubevols/b.vmdk"), nil, false},
	} {
		o := Objects{Driver: "ours", PVs: []corev1.PersistentVolume{c.pv}}
		assert.Equal(t, c.ids, o.VolumeIDs(), name)
		assert.Equal(t, c.uses, len(o.Users(disk)) == 1, name)
	}
}
