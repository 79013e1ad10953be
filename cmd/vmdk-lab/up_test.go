package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/lab"
)

func TestALabWithoutTheDriverSaysHowToInstallIt(t *testing.T) {
	programs := map[string]string{"kubectl": "/opt/bin/kubectl", "helm": "/opt/my tools/helm"}
	require.NotContains(t, firstSteps(defaultLab, "/k", "/c", programs, lab.Options{}), "helm")
	require.Equal(t, `  export KUBECONFIG='/k' PATH='/opt/bin':"$PATH"
  '/opt/my tools/helm' install vmdk-csi deploy/chart -n vmdk-csi --set '`+lab.ChartOverrides+`'
  kubectl apply -f deploy/examples/storageclass.yaml -f deploy/examples/statefulset.yaml
  kubectl get pods -o wide
  bin/vmdk-csi doctor --config '/c'
  bin/vmdk-lab power off node-1 --name b
  bin/vmdk-lab violations --name b
  make lab-down LAB=b
`, firstSteps("b", "/k", "/c", programs, lab.Options{NoDriver: true}))
	require.Contains(t, firstSteps("b", "/k", "/c", programs, lab.Options{NoDriver: true}.InTwoSites()), lab.ZoneKey)
}
