package inspect

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/inventory"
)

func TestBootDisksFollowTheBootOrderOrElseTheFirstDisks(t *testing.T) {
	const vmx = "[ds] web/web.vmx"
	on := func(key int32, file string) inventory.Device {
		return inventory.Device{Key: key, Files: []string{file}}
	}
	home, second, volume := on(2000, "[ds] web/web.vmdk"), on(2001, "[ds] web/web_1.vmdk"), on(2002, "[ds] kubevols/a.vmdk")

	assert.Equal(t, []int32{2000, 2000}, bootDisks([]inventory.Device{volume, second, home}, nil, vmx))
	assert.Equal(t, []int32{2001}, bootDisks([]inventory.Device{home, second}, []int32{2001}, vmx))
	assert.Equal(t, []int32{16000, 16000}, bootDisks([]inventory.Device{volume, on(16000, "[ds] web/web.vmdk")}, nil, vmx), "on SATA")
	assert.Contains(t, bootDisks([]inventory.Device{on(2000, "[ds] images/ubuntu.vmdk"), on(16000, "[ds] web/web.vmdk")}, nil, vmx), int32(2000), "beside a data disk on SATA")
	assert.Contains(t, bootDisks([]inventory.Device{on(2000, "[fast] web/web.vmdk"), second}, nil, vmx), int32(2000), "on another datastore")
	assert.Empty(t, bootDisks(nil, nil, vmx))
}
