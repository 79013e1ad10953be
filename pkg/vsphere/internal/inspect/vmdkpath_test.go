package inspect

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/model"
)

func FuzzADiskPathStaysInItsDatastoreAndMeansWhatItPrints(f *testing.F) {
	for _, text := range []string{
		"[shared-1] kubevols/a.vmdk", `[pod/shared\0401]kubevols//a`, "ds:///vmfs/volumes/vsan:52/a/b-000001.vmdk", "[a] ../b", "[a] .", "[] a", "[ ] a", "[a] ./ b", "/vmfs/volumes/a]/b",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := parseVMDKPath(text)
		if err != nil {
			if !errors.Is(err, model.ErrInvalid) {
				t.Fatalf("%q gives an error of another kind: %v", text, err)
			}
			return
		}
		if !filepath.IsLocal(p.file) || !strings.HasSuffix(p.file, ".vmdk") {
			t.Fatalf("%q is read as the file %q", text, p.file)
		}
		// The printed path is what vCenter is given, and the parsed one is what was checked.
		if again, err := parseVMDKPath(p.String()); err != nil || again != p {
			t.Fatalf("%q is read as %q, and that as %q (%v)", text, p, again, err)
		}
	})
}

func TestWhichPathsLeadToOneDisk(t *testing.T) {
	for other, want := range map[string]struct{ same, maybe bool }{
		"/vmfs/volumes/ds/kubevols/a.vmdk":                 {true, true},
		"[pod/ds] kubevols/a-000002.vmdk":                  {true, true},
		"[ds] kubevols/a-202401.vmdk":                      {false, false},
		"[ds] 7c1e5a2b-09d4-4f6e-8a31-5b2c9d0e7f14/a.vmdk": {false, true},
		"[ds] other/a.vmdk":                                {false, false},
		"[ds] kubevols/A.vmdk":                             {false, false},
		"[other] kubevols/a.vmdk":                          {false, false},
	} {
		assert.Equal(t, want.same, SameVMDK("[ds] kubevols/a.vmdk", other), other)
		assert.Equal(t, want.maybe, MayBeSameVMDK("[ds] kubevols/a.vmdk", other), other)
	}
}
