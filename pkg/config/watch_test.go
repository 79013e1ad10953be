package config

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// watchPasswords starts Watch in a synctest bubble. Its result lets some polls pass, and returns what they applied.
func watchPasswords(t *testing.T, path string) func(polls int) []string {
	applied := make(chan string, 100)
	go Watch(t.Context(), path, func(c *Config) { applied <- c.VCenter.Password.Reveal() })
	synctest.Wait()
	return func(polls int) (passwords []string) {
		time.Sleep(time.Duration(polls) * pollInterval)
		synctest.Wait()
		for len(applied) > 0 {
			passwords = append(passwords, <-applied)
		}
		return passwords
	}
}

func TestWatchAppliesOnlyChangedValidCompleteFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "vsphere.conf")
		write := func(text string) { require.NoError(t, os.WriteFile(path, []byte(text), 0o600)) }
		write(clean)
		after := watchPasswords(t, path)

		write(clean)
		require.Empty(t, after(5), "unchanged")
		write("[broken")
		require.Empty(t, after(5), "invalid")
		require.NoError(t, os.Remove(path))
		require.Empty(t, after(5), "absent")
		write(edited("hunter2", "hal"))
		require.Empty(t, after(1), "still being written")
		write(edited("hunter2", "halves"))
		require.Equal(t, []string{"halves"}, after(5))
	})
}

func TestWatchFollowsASecretVolumesSymlinkSwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(password string) {
			require.NoError(t, os.Mkdir(filepath.Join(dir, password), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(dir, password, "conf"), []byte(edited("hunter2", password)), 0o600))
			require.NoError(t, os.Symlink(password, filepath.Join(dir, "..next")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
		}
		publish("first")
		require.NoError(t, os.Symlink("..data/conf", filepath.Join(dir, "conf")))
		after := watchPasswords(t, filepath.Join(dir, "conf"))

		for _, password := range []string{"second", "third"} {
			publish(password)
			require.Equal(t, []string{password}, after(5))
		}
	})
}

func TestOnlyWatchAllAppliesASecondVCenter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "vsphere.conf")
		require.NoError(t, os.WriteFile(path, []byte(clean), 0o600))
		counts := make(chan int, 1)
		go WatchAll(t.Context(), path, func(c *Config) { counts <- len(c.Each()) })
		after := watchPasswords(t, path)

		require.NoError(t, os.WriteFile(path, []byte(twoSites), 0o600))
		require.Empty(t, after(5))
		require.Equal(t, 2, <-counts)
	})
}
