package mountopt

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOptionsAreSplitBetweenFlagsAndData(t *testing.T) {
	const label = `context="system_u:object_r:container_file_t:s0:c1,c2"`
	o, err := Parse([]string{"ro, noatime," + label, "rw", "discard", "defaults"})
	require.NoError(t, err)
	require.EqualValues(t, unix.MS_NOATIME, o.Flags)
	require.Equal(t, []string{label, "discard"}, o.forKernel(func(string) bool { return true }))
	require.Equal(t, []string{"discard"}, o.forKernel(func(string) bool { return false }))
}

func TestEveryKeyIsSuspectWhereTheKernelCannotBeAsked(t *testing.T) {
	o, err := Parse([]string{"noexec", "commit=5", "password=hunter2"})
	require.NoError(t, err)
	keys, certain := o.Suspects("no such file system")
	require.Equal(t, []string{"commit", "password"}, keys)
	require.False(t, certain)
}
