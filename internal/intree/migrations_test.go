package intree

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

func migrationsAnswering(t *testing.T, code int, body string) *Migrations {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		assert.Equal(t, "/apis/cns.vmware.com/v1alpha1/cnsvspherevolumemigrations", req.URL.Path)
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(api.Close)
	kube, err := kubernetes.NewForConfig(&rest.Config{Host: api.URL})
	require.NoError(t, err)
	return NewMigrations(kube.CoreV1().RESTClient())
}

func TestNotedDiskIsFoundUnderAnySpellingUnlessNotesDisagree(t *testing.T) {
	const one, two = "7c1e5a2b-09d4-4f6e-8a31-5b2c9d0e7f14", "0d9e5a2b-09d4-4f6e-8a31-5b2c9d0e7f14"
	m := migrationsAnswering(t, http.StatusOK, `{"items": [
		{"spec": {"volumepath": "[pod/ds] kubevols/a.vmdk", "volumeid": "`+one+`"}},
		{"spec": {"volumepath": "[ds] kubevols/b.vmdk", "volumeid": "`+one+`"}},
		{"spec": {"volumepath": "[ds] kubevols/b.vmdk", "volumeid": "`+two+`"}}]}`)
	for path, want := range map[string]string{"[ds] kubevols/a": one, "[ds] kubevols/A.vmdk": "", "[other] kubevols/a.vmdk": ""} {
		id, err := m.DiskOf(t.Context(), path)
		require.NoError(t, err)
		assert.Equal(t, want, id, path)
	}
	_, err := m.DiskOf(t.Context(), "[ds] kubevols/b.vmdk")
	assert.ErrorIs(t, err, vsphere.ErrRefused)
}

func TestOnlyAMissingCRDMeansThatNothingIsNoted(t *testing.T) {
	for code, fails := range map[int]bool{http.StatusNotFound: false, http.StatusForbidden: true, http.StatusInternalServerError: true, http.StatusOK: true} {
		id, err := migrationsAnswering(t, code, "no JSON").DiskOf(t.Context(), "[ds] a.vmdk")
		assert.Empty(t, id)
		assert.Equal(t, fails, err != nil, "%d gives %v", code, err)
	}
}
