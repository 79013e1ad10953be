package ext

import (
	"errors"
	"fmt"

	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/tool"
)

// ErrUnsound marks an error after which the file system must not be mounted. After any other, it is as sound as it was.
var ErrUnsound = errors.New("its file system needs repair")

// Check makes the repairs that need no judgement.
func Check(device string) error {
	if err := fsck(device, "-p"); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsound, err)
	}
	return nil
}

func fsck(device, mode string) error {
	const repaired = 1
	if _, err := tool.Run("e2fsck", "-f", mode, device); tool.ExitCode(err) != repaired {
		return err
	}
	return nil
}

// Grow makes the file system fill its disk.
func Grow(device string, diskBytes int64) error {
	return change(device, func(sb *Superblock) error {
		if !sb.hasMetaBG() && sb.tableBlocks(diskBytes/sb.blockBytes()) > sb.tableBlocks(sb.blocks())+sb.spareTable() {
			if err := convertToMetaBG(device, sb); err != nil {
				return err
			}
		}
		_, err := tool.Run("resize2fs", device)
		return err
	})
}

// convertToMetaBG lets further group descriptors lie in the groups that they describe, as the kernel does when it grows a
// mounted file system past its spare table. resize2fs would move files out of the table's way instead. That cannot be
// undone, and it aborts halfway in a small file system.
func convertToMetaBG(device string, sb *Superblock) error {
	commands := fmt.Sprintf("ssv first_meta_bg %d\nssv reserved_gdt_blocks 0\nfeature -resize_inode meta_bg\n", sb.tableBlocks(sb.blocks()))
	output, err := tool.Feed(commands, "debugfs", "-w", "-f", "-", device)
	if err != nil {
		return err
	}
	// debugfs exits with 0 whatever became of its commands.
	if now, _, err := readHead(device); err != nil {
		return err
	} else if !now.hasMetaBG() {
		return fmt.Errorf("debugfs did not set meta_bg: %s", output)
	}
	// This frees the spare table.
	return fsck(device, "-y")
}

// AddJournal makes a journal of the usual size.
func AddJournal(device string) error {
	return change(device, func(*Superblock) error {
		_, err := tool.Run("tune2fs", "-j", device)
		return err
	})
}

// change checks the file system, and runs tools on it that move no file. Nothing journals their work, so the superblock
// is saved first, for Undo.
func change(device string, work func(*Superblock) error) error {
	_, err := save(device, checking)
	if err != nil {
		return err
	}
	const damageLeft = 4
	if err = fsck(device, "-p"); tool.ExitCode(err) > 0 && tool.ExitCode(err)&damageLeft != 0 {
		return errors.Join(fmt.Errorf("%w: %w", ErrUnsound, err), forget(device))
	}
	var sb *Superblock
	if err == nil {
		sb, err = save(device, changing)
	}
	if err == nil {
		err = work(sb)
	}
	if err == nil {
		err = forget(device)
	}
	if err != nil {
		return errors.Join(err, Undo(device))
	}
	return nil
}
