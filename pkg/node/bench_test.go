package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/tests/asroot"
)

// BenchmarkStageAndPublish sets up and tears down a formatted ext4 volume through the shipped binary.
// The other mounts are real volumes, up to 50, each staged and published for its share of pods.
func BenchmarkStageAndPublish(b *testing.B) {
	asroot.Require(b)
	binary := filepath.Join(b.TempDir(), "vmdk-csi")
	b.Setenv("CGO_ENABLED", "0")
	command(b, "go", "build", "-tags", "grpcnotrace", "-o", binary, "../../cmd/vmdk-csi")

	for _, load := range []struct{ volumes, pods int }{{1, 4}, {50, 9}} {
		mounts := load.volumes * (1 + load.pods)
		b.Run(fmt.Sprint("mounts=", mounts), func(b *testing.B) {
			m := newMachine(b)
			pid, _ := m.RunPlugin(b, binary, "--sysfs="+m.sysfs)
			for range load.volumes {
				other, _ := m.newVolume("ext4")
				for pod := range load.pods {
					other.SetUp(b, strconv.Itoa(pod))
				}
			}
			require.Len(b, m.mounts(), mounts)
			v, _ := m.inUse("ext4")
			v.TearDown(b, "a")

			var staging, publishing time.Duration
			for b.Loop() {
				start := time.Now()
				require.NoError(b, v.Stage())
				staged := time.Now()
				require.NoError(b, v.Publish("a"))
				staging, publishing = staging+staged.Sub(start), publishing+time.Since(staged)
				v.TearDown(b, "a")
			}
			b.ReportMetric(staging.Seconds()*1000/float64(b.N), "stage-ms")
			b.ReportMetric(publishing.Seconds()*1000/float64(b.N), "publish-ms")
			b.ReportMetric(memoryMiB(b, pid, "VmHWM:"), "peak-RSS-MiB")
			// The rest is the binary's own pages, which the kernel can drop.
			b.ReportMetric(memoryMiB(b, pid, "RssAnon:"), "anon-RSS-MiB")
		})
	}
}

func memoryMiB(b *testing.B, pid int, name string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	_, field, _ := strings.Cut(string(status), name)
	var kib float64
	_, err = fmt.Sscan(field, &kib)
	require.NoError(b, err)
	return kib / 1024
}
