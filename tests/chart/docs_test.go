package chart

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/pkg/config"
)

const (
	installDoc       = root + "docs/install.md"
	configurationDoc = root + "docs/configuration.md"
	monitoringDoc    = root + "docs/monitoring.md"
)

// example returns a page's first code block in the language.
func example(t *testing.T, page, language string) string {
	t.Helper()
	block := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(read(t, page))
	require.NotNil(t, block, "%s has no %s example", page, language)
	return block[1]
}

func TestExampleConfigurationsLoadWithoutWarnings(t *testing.T) {
	secret := parse(t, read(t, root+"deploy/examples/secret.yaml"))
	for _, text := range []string{
		secret.get(t, "Secret/vmdk-csi-config", `.stringData.csi-vsphere\.conf`),
		example(t, installDoc, "ini"), example(t, configurationDoc, "ini"),
	} {
		c, err := config.Load(write(t, t.TempDir(), "example.conf", text))
		require.NoError(t, err)
		assert.Empty(t, c.Warnings)
	}
}

func TestExampleValuesRender(t *testing.T) {
	assert.Contains(t, render(t, example(t, configurationDoc, "yaml")), "VolumeSnapshotClass/vmdk")
	assert.Contains(t, render(t, example(t, monitoringDoc, "yaml")), "PodMonitor/vmdk-csi-monitoring")
}

func TestEveryValueAndAlertIsDocumented(t *testing.T) {
	docs := read(t, configurationDoc) + read(t, monitoringDoc)
	for path := range leaves(t, chartDir+"/values.yaml") {
		// Deeper values are Kubernetes' own, or are shared by the sidecars.
		if parts := strings.Split(path, "."); len(parts) <= 2 {
			assert.True(t, regexp.MustCompile("`("+parts[0]+`\.)?`+parts[len(parts)-1]+"[`.]").MatchString(docs), path)
		}
	}
	for _, alert := range alerts(t) {
		assert.True(t, strings.Contains(docs, "`"+alert.name+"`"), alert.name)
	}
}

func TestTheListOfImagesToMirrorIsComplete(t *testing.T) {
	for image := range strings.FieldsSeq(render(t, "").get(t, controller, pod+".containers[1:].image")) {
		assert.True(t, strings.Contains(read(t, installDoc), "`"+image+"`"), image)
	}
}
