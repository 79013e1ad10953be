package ext

import (
	"errors"
	"fmt"
	"os/exec"

	"github.com/vmdk-csi/vmdk-csi/pkg/node/internal/tool"
)

// ErrUnsound marks an error after which the file system must not be mounted. After any other, it is as sound as it was.
var ErrUnsound = errors.New("its file system needs repair")

// Check makes the repairs that need no judgement.
func Check(device string) error {
	if err := fsck(device); err != nil {
		return fmt.Errorf("%w: %w", ErrUnsound, err)
	}
	return nil
}

// harmlessRepairs is an e2fsck.conf. It adds two repairs to those of e2fsck -p, by their codes: clearing and remaking the
// inode that holds the spare table, which is no file's. e2fsck -y would make them too, but also overwrite what it fails to read.
const harmlessRepairs = `[problems]
0x00002f = {
preen_ok = true
}
0x000030 = {
preen_ok = true
}
`

func fsck(device string) error {
	cmd := exec.Command("e2fsck", "-f", "-p", device)
	cmd.Env = append(cmd.Environ(), "E2FSCK_CONFIG=/proc/self/fd/0")
	const repaired = 1
	if _, err := tool.Feed(cmd, harmlessRepairs); tool.ExitCode(err) != repaired {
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
	output, err := tool.Feed(exec.Command("debugfs", "-w", "-f", "-", device), commands)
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
	return fsck(device)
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
	if err = fsck(device); tool.ExitCode(err) > 0 && tool.ExitCode(err)&damageLeft != 0 {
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
