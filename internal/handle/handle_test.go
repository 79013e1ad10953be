package handle

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const sampleID = "7c1e5a2b-09d4-4f6e-8a31-5b2c9d0e7f14"

func FuzzASnapshotIDIsTwoUUIDsOrNothing(f *testing.F) {
	for _, id := range []string{sampleID + "+" + sampleID, sampleID, sampleID + "+", "+" + sampleID, sampleID + "+" + sampleID + "\n", ""} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		volume := VolumeOfSnapshot(id)
		if volume != "" && (len(id) != 2*len(sampleID)+1 || !strings.HasPrefix(id, volume+"+") || strings.Trim(id, "0123456789abcdef-+") != "") {
			t.Fatalf("%q is taken for a snapshot of %q", id, volume)
		}
	})
}

func TestOnlyIDsLoseTheirCapitals(t *testing.T) {
	upper := strings.ToUpper(sampleID)
	for _, c := range []struct {
		handle, normal string
		disk, path     bool
	}{
		{sampleID, sampleID, true, false},
		{upper, sampleID, true, false},
		{Snapshot(upper, upper), sampleID + "+" + sampleID, false, false},
		{"FILE:" + upper, "FILE:" + upper, false, false},
		{" [Fast] kubevols/a", " [Fast] kubevols/a", false, true},
		{"/vmfs/volumes/fast/a", "/vmfs/volumes/fast/a", false, true},
		{"[Fast] kubevols/A.VMDK", "[Fast] kubevols/A.VMDK", false, true},
		{sampleID + "\n", sampleID + "\n", false, false},
		{"", "", false, false},
	} {
		_, disk := Disk(c.handle)
		assert.Equal(t, c.disk, disk, c.handle)
		assert.Equal(t, c.normal, Normalize(c.handle))
		assert.Equal(t, c.path, IsPath(c.handle), c.handle)
	}
}
