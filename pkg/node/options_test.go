package node_test

import (
	"flag"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/child"
)

var (
	optionSeed   = flag.Uint64("option-seed", 1, "seed of the random mount options")
	optionRounds = flag.Int("option-rounds", 40, "how many random lists of mount options to try on each file system")
)

var (
	anyFileSystemsOptions = strings.Fields(`ro rw suid nosuid dev nodev exec noexec sync async dirsync atime noatime relatime norelatime
		strictatime nostrictatime diratime nodiratime lazytime nolazytime iversion noiversion silent loud mand nomand symfollow nosymfollow
		defaults auto noauto nofail _netdev user user=someone nouser users nousers owner noowner group nogroup comment=x helper=x uhelper=x
		x-systemd.automount x-systemd.device-timeout=9 X-mount.mkdir X-anything private rslave seclabel
		context="system_u:object_r:container_file_t:s0:c1,c2" discard noatme`)
	ownOptions = map[string][]string{
		"ext4": strings.Fields(`data=ordered data=journal data=writeback data=nonsense commit=17 journal_checksum nobarrier errors=continue
			noload nodelalloc acl user_xattr grpid usrquota resuid=5 stripe=8`),
		"xfs": strings.Fields(`inode32 largeio logbufs=4 logbsize=64k allocsize=64k wsync nouuid norecovery noquota swalloc logbufs=1`),
	}
)

// shownAt gives a mount's line of the mount table, less its place.
func shownAt(t *testing.T, path string) []string {
	entries, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
	// The plugin always gives XFS nouuid.
	own := slices.DeleteFunc(strings.Split(entries[0].VFSOptions, ","), func(option string) bool { return option == "nouuid" })
	return []string{entries[0].FSType, entries[0].Options, strings.Join(own, ",")}
}

func TestWhateverMount8AcceptsMountsAlike(t *testing.T) {
	asroot.RequirePrograms(t, "mount")
	t.Log("-option-seed", *optionSeed)
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		dice, pool := rand.New(rand.NewPCG(*optionSeed, 0)), slices.Concat(anyFileSystemsOptions, ownOptions[fsType])
		lists := slices.Collect(slices.Chunk(pool, 1))
		for _, option := range ownOptions[fsType] {
			lists = append(lists, []string{"ro", option})
		}
		for range *optionRounds {
			list := make([]string, 2+dice.IntN(6))
			for i := range list {
				list[i] = pool[dice.IntN(len(pool))]
			}
			lists = append(lists, list)
		}
		ours, theirs, reference := newDiskInMemory(t, smallest(fsType)), newDiskInMemory(t, smallest(fsType)), t.TempDir()
		m.stored(ours, fsType)
		m.stored(theirs, fsType)

		accepted := 0
		for _, list := range lists {
			v := m.Volume(ours.UUID, fsType, list...)
			if _, err := child.Output(exec.Command("mount", "-n", "-t", fsType, "-o", strings.Join(list, ","), m.device(theirs), reference)); err != nil {
				continue
			}
			accepted++
			want := shownAt(t, reference)
			require.NoError(t, unix.Unmount(reference, 0))
			for range 2 {
				require.NoError(t, v.Stage(), "%q", list)
				require.NoError(t, v.Publish("a"), "%q", list)
			}
			for _, path := range []string{v.StagingPath(), v.TargetPath("a")} {
				require.Equal(t, want, shownAt(t, path), "%q", list)
			}
			v.TearDown(t, "a")
		}
		require.Greater(t, accepted, len(lists)*2/3)
	})
}

func TestBadMountOptionIsNamedByItsKeyAlone(t *testing.T) {
	forEach(t, fileSystems, func(t *testing.T, m *machine, fsType string) {
		_, d := m.newVolume(fsType)
		for option, key := range map[string]string{"noatme": `"noatme"`, "password=hunter2": `"password"`, "offset=hunter2": `"offset"`, "bind": `"bind"`} {
			err := m.Volume(d.UUID, fsType, "noexec", "discard", option).MadeBlank().Stage()
			requireRefusal(t, err, codes.InvalidArgument, key)
			require.NotContains(t, err.Error(), "hunter2")
		}
	})
}

func TestMountThatFormatVersion1MadeWithTwoAtimeOptionsIsKept(t *testing.T) {
	m := newMachine(t)
	_, d := m.inUse("ext4")
	m.restart(time.Minute)
	m.Volume(d.UUID, "ext4", "noatime", "relatime").SetUp(t, "a")
	require.Len(t, m.mounts(), 2)
}
