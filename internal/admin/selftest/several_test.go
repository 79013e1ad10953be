package selftest_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/internal/admin/admintest"
	"github.com/vmdk-csi/vmdk-csi/internal/admin/selftest"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/simulator"
)

func TestSelfTestRunsInTheVCenterOfItsVMWhileAnotherIsDown(t *testing.T) {
	east, west := admintest.TwoSites(t)
	east.SetOutage(true)
	west.Options.Progress = atStep{"waiting for vCenter's catalog", west.CatchUpCatalog}
	result, err := selftest.Run(t.Context(), west.Installation(), selftest.Options{VM: "node-3", Confirm: agree})
	require.NoError(t, err)
	assert.Empty(t, admintest.Problems(result), admintest.Text(t, result))
	assert.NotEmpty(t, result.AttachMethod)
	assert.Zero(t, west.Sessions())
}

func TestAVMsNameMustMeanOneVMInAllVCenters(t *testing.T) {
	east, west := admintest.TwoSites(t)
	outcome := func() string {
		_, err := selftest.Run(t.Context(), east.Installation(), selftest.Options{VM: "spare", Confirm: errors.New})
		return err.Error()
	}
	_, err := west.AddVM(simulator.VMSpec{Name: "spare", Node: true})
	require.NoError(t, err)
	assert.Contains(t, outcome(), "running VM spare in 127.0.0.2")
	_, err = east.AddVM(simulator.VMSpec{Name: "spare"})
	require.NoError(t, err)
	assert.Contains(t, outcome(), `each have a VM named "spare"`)
	east.SetOutage(true)
	assert.Contains(t, outcome(), "127.0.0.1 cannot be asked")
}
