package ext_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/ext"
	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/tool"
	"github.com/vmdk-csi/vmdk-csi/tests/rig/asroot"
)

const mib = 1 << 20

var density = flag.Int("crash-density", 2, "how close the crashes lie: 1000 tries every write")

var precious = strings.Repeat("precious", 40000)

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := tool.Run(program, args...)
	require.NoError(t, err)
	return output
}

// newImage makes a file system of 8 MiB with one file, on a disk that has grown since.
func newImage(t *testing.T, now int64, mkfsArguments ...string) string {
	asroot.RequirePrograms(t, "strace", "debugfs")
	files, image := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	require.NoError(t, errors.Join(os.WriteFile(files+"/data", []byte(precious), 0o600), os.WriteFile(image, nil, 0o600), os.Truncate(image, 8*mib)))
	run(t, "mkfs.ext4", append(mkfsArguments, "-q", "-b", "4096", "-d", files, image)...)
	require.NoError(t, os.Truncate(image, now))
	return image
}

func head(t *testing.T, image string) []byte {
	file, err := os.Open(image)
	require.NoError(t, err)
	content := make([]byte, ext.HeadBytes)
	_, err = file.ReadAt(content, 0)
	require.NoError(t, errors.Join(err, file.Close()))
	return content
}

func requireSound(t *testing.T, image string) {
	t.Helper()
	require.False(t, ext.Interrupted(head(t, image)))
	require.False(t, ext.Parse(head(t, image)).NeedsCheck())
	run(t, "e2fsck", "-fn", image)
	require.Contains(t, run(t, "debugfs", "-R", "cat data", image), precious)
}

// crashIn has the nth write of a program's first run kill it, and copies the disk as it is then.
func crashIn(t *testing.T, program, call string, n int, image string) (crashed string) {
	real, err := exec.LookPath(program)
	require.NoError(t, err)
	dir := t.TempDir()
	crashed = filepath.Join(dir, "crashed")
	script := fmt.Sprintf(`#!/bin/sh
/bin/rm "$0"
strace -o /dev/null -P %[1]s -e trace=%[2]s -e inject=%[2]s:signal=KILL:when=%[3]d %[4]s "$@"
code=$?
[ $code = 137 ] && cp --sparse=auto %[1]s %[5]s && kill -9 $$
exit $code
`, image, call, n, real, crashed)
	require.NoError(t, os.WriteFile(filepath.Join(dir, program), []byte(script), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return crashed
}

func TestChangeThatIsCutShortAnywhereIsUndone(t *testing.T) {
	const grown = 20 << 30 // past the spare table of 8 MiB
	grow := func(image string) error { return ext.Grow(image, grown) }
	for program, c := range map[string]struct {
		size     int64
		features string
		change   func(image string) error
	}{
		"e2fsck": {grown, "has_journal", grow}, "debugfs": {grown, "has_journal", grow}, "resize2fs": {grown, "has_journal", grow},
		"tune2fs": {8 * mib, "^has_journal", ext.AddJournal},
	} {
		// Blocks are written with pwrite64, and the fields of the superblock with write.
		for _, call := range []string{"pwrite64", "write"} {
			crashes := 0
			for n, finished := 1, false; !finished && !t.Failed(); n += 1 + n / *density {
				t.Run(fmt.Sprint(program, " at ", call, " ", n), func(t *testing.T) {
					image := newImage(t, c.size, "-O", c.features)
					crashed := crashIn(t, program, call, n, image)
					err := c.change(image)
					require.NotErrorIs(t, err, ext.ErrUnsound)
					requireSound(t, image)
					if finished = err == nil; finished {
						return
					}
					crashes++
					require.True(t, ext.Interrupted(head(t, crashed)))
					require.NoError(t, ext.Undo(crashed))
					requireSound(t, crashed)
					require.NoError(t, c.change(crashed))
					requireSound(t, crashed)
					require.Zero(t, ext.Parse(head(t, crashed)).Room(c.size))
					require.True(t, ext.Parse(head(t, crashed)).HasJournal())
				})
			}
			if call == "write" {
				require.Positive(t, crashes, program)
			}
		}
	}
}

func TestUndoLeavesAFileSystemThatWasMountedSince(t *testing.T) {
	image := newImage(t, 64*mib)
	crashed := crashIn(t, "resize2fs", "pwrite64", 2, image)
	require.Error(t, ext.Grow(image, 64*mib))
	// An operator has finished the job, and mounted it.
	_, _ = tool.Run("e2fsck", "-fy", crashed)
	run(t, "resize2fs", crashed)
	run(t, "tune2fs", "-C", "1", crashed)

	require.NoError(t, ext.Undo(crashed))
	requireSound(t, crashed)
	require.Zero(t, ext.Parse(head(t, crashed)).Room(64*mib))
}

func TestReadErrorsDuringUndoLoseNothing(t *testing.T) {
	real, err := exec.LookPath("e2fsck")
	require.NoError(t, err)
	image := newImage(t, 64*mib)
	crashed := crashIn(t, "resize2fs", "pwrite64", 2, image)
	require.Error(t, ext.Grow(image, 64*mib))
	for n := 1; n <= 16; n++ {
		t.Run(fmt.Sprint("read ", n), func(t *testing.T) {
			dir := t.TempDir()
			disk := filepath.Join(dir, "disk")
			run(t, "cp", crashed, disk)
			// e2fsck tries pread64, and then read.
			script := fmt.Sprintf(`#!/bin/sh
/bin/rm "$0"
exec strace -o /dev/null -P %s -e trace=pread64,read -e inject=pread64:error=EIO:when=%d..%d -e inject=read:error=EIO %s "$@"
`, disk, n, n+1, real)
			require.NoError(t, os.WriteFile(dir+"/e2fsck", []byte(script), 0o700))
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
			if ext.Undo(disk) != nil {
				require.NoError(t, ext.Undo(disk))
			}
			requireSound(t, disk)
		})
	}
}

func TestDamageThatNeedsJudgementIsNeverRepaired(t *testing.T) {
	image := newImage(t, 64*mib)
	run(t, "debugfs", "-w", "-R", "unlink data", image)
	require.ErrorIs(t, ext.Grow(image, 64*mib), ext.ErrUnsound)
	require.NoError(t, ext.Undo(image))
	require.ErrorIs(t, ext.Check(image), ext.ErrUnsound)
}

func TestBootLoaderIsNotOverwritten(t *testing.T) {
	image := newImage(t, 64*mib)
	file, err := os.OpenFile(image, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte("code"), 600)
	require.NoError(t, errors.Join(err, file.Close()))
	before := head(t, image)
	err = ext.Grow(image, 64*mib)
	require.ErrorContains(t, err, "second sector")
	require.NotErrorIs(t, err, ext.ErrUnsound)
	require.Equal(t, before, head(t, image))
}
