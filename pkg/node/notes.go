package node

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// notes keep a word about each staging path where a restarted plugin finds it: beside the staging directory.
// A note is a symbolic link, which takes no block. If the node's disk has no room even for that, only this process knows it.
type notes struct {
	suffix string

	mu     sync.Mutex
	byPath map[string]string
}

func newNotes(suffix string) *notes { return &notes{suffix: suffix, byPath: map[string]string{}} }

// write's error means that the note will not outlast this process.
func (n *notes) write(staging, word string) error {
	n.mu.Lock()
	n.byPath[staging] = word
	n.mu.Unlock()
	err := os.Symlink(word, staging+n.suffix)
	if errors.Is(err, os.ErrExist) {
		if old, _ := os.Readlink(staging + n.suffix); old == word {
			return nil
		}
		err = errors.Join(os.Remove(staging+n.suffix), os.Symlink(word, staging+n.suffix))
	}
	return err
}

// read gives "" where there is no note.
func (n *notes) read(staging string) (string, error) {
	n.mu.Lock()
	word := n.byPath[staging]
	n.mu.Unlock()
	if word != "" {
		return word, nil
	}
	word, err := os.Readlink(staging + n.suffix)
	if errors.Is(err, unix.EINVAL) {
		// Format version 1 has a file there.
		content, err := os.ReadFile(staging + n.suffix)
		return string(content), err
	}
	if missing(err) {
		return "", nil
	}
	return word, err
}

func (n *notes) remove(staging string) error {
	n.mu.Lock()
	delete(n.byPath, staging)
	n.mu.Unlock()
	if err := unix.Unlink(staging + n.suffix); err != nil && !missing(err) && !nodeDiskRefuses(err) {
		return &os.PathError{Op: "remove", Path: staging + n.suffix, Err: err}
	}
	return nil
}

// nodeDiskRefuses reports that the node's own disk is full or has turned read-only, which must keep no volume on the node.
func nodeDiskRefuses(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EROFS)
}
