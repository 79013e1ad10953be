package ext

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
)

// While tools work on a file system, its disk's second sector holds the superblock from before, as a gzip stream
// whose name is the step. ext does not use that sector. The copy is on the disk because the retry may come on another node.
const (
	savedOffset = 512
	savedBytes  = 512
)

type step string

const (
	checking step = "vmdk-csi is checking"
	changing step = "vmdk-csi is changing"
)

type saved struct {
	step step
	sb   Superblock
}

// parseSaved gives nil for a sector that holds anything else.
func parseSaved(sector []byte) *saved {
	stream, err := gzip.NewReader(bytes.NewReader(sector))
	if err != nil {
		return nil
	}
	stream.Multistream(false)
	content, err := io.ReadAll(io.LimitReader(stream, superblockBytes+1))
	if at := step(stream.Name); err == nil && len(content) == superblockBytes && (at == checking || at == changing) {
		return &saved{step: at, sb: Superblock(content)}
	}
	return nil
}

// Interrupted takes a disk's first HeadBytes or more, and reports whether it needs Undo.
func Interrupted(head []byte) bool {
	return head[savedOffset] != 0 && Parse(head) != nil && parseSaved(head[savedOffset:superblockOffset]) != nil
}

// save records and returns the superblock as it is now.
func save(device string, at step) (*Superblock, error) {
	sb, sector, err := readHead(device)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	stream := gzip.NewWriter(&packed)
	stream.Name = string(at)
	_, err = stream.Write(sb[:])
	if err := errors.Join(err, stream.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > savedBytes || len(bytes.Trim(sector, "\x00")) > 0 && parseSaved(sector) == nil {
		return nil, fmt.Errorf("the second sector of %s has no room for a copy of its superblock, without which a crash could not be undone", device)
	}
	return sb, write(device, savedOffset, append(packed.Bytes(), make([]byte, savedBytes-packed.Len())...))
}

func forget(device string) error { return write(device, savedOffset, make([]byte, savedBytes)) }

// Undo takes a file system back to before a change that failed, or that a crash cut short. It can itself be cut short.
func Undo(device string) error {
	if err := undo(device); err != nil {
		return fmt.Errorf("%w after an interrupted change, which the next mount tries to undo again: %w", ErrUnsound, err)
	}
	return nil
}

func undo(device string) error {
	sb, sector, err := readHead(device)
	if err != nil {
		return err
	}
	before := parseSaved(sector)
	if before == nil {
		return nil
	}
	// A check has left nothing to undo but a torn superblock. Once someone has mounted the result of a change, it stands.
	if before.step == checking && !sb.torn() || before.step == changing && sb.lastMount() != before.sb.lastMount() {
		return forget(device)
	}
	if err := write(device, superblockOffset, before.sb[:]); err != nil {
		return err
	}
	if err := fsck(device); err != nil {
		return err
	}
	return forget(device)
}

// readHead reads through the page cache, as the tools do.
func readHead(device string) (_ *Superblock, savedSector []byte, _ error) {
	file, err := os.Open(device)
	if err != nil {
		return nil, nil, err
	}
	head := make([]byte, HeadBytes)
	_, err = file.ReadAt(head, 0)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, nil, err
	}
	sb := Parse(head)
	if sb == nil {
		return nil, nil, fmt.Errorf("%s has no ext superblock", device)
	}
	return sb, head[savedOffset:superblockOffset], nil
}

// write makes all that came before it durable first, so that the copy never goes before the work that it guards is on the disk.
func write(device string, offset int64, content []byte) error {
	file, err := os.OpenFile(device, os.O_WRONLY|os.O_SYNC, 0)
	if err != nil {
		return err
	}
	if err = file.Sync(); err == nil {
		_, err = file.WriteAt(content, offset)
	}
	return errors.Join(err, file.Close())
}
