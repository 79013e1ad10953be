package vsphere

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vmware/govmomi/vim25/types"
)

// predecessorPatience bounds the wait, since a task can hang on a lost host. Past it, the lock on
// the disk's file is what keeps a second writer out.
const predecessorPatience = 30 * time.Second

// predecessor tracks whether another controller may have left a reconfigure running. vCenter shows
// neither which disks such a task adds, nor its VM among their consumers.
type predecessor struct {
	// signs counts the node VMs that have changed without a task of ours.
	signs atomic.Int64
	// ownTasks holds the tasks that this process is running.
	ownTasks sync.Map

	mu      sync.Mutex
	checked *watch // the watch under which the last check was made
	covered int64  // and the signs at its start
}

// awaitPredecessor waits out this account's other tasks on VMs, under a new watch and after each
// sign of another controller. Otherwise it costs no call.
func (c *Client) awaitPredecessor(ctx context.Context, w *watch) error {
	p := &c.predecessor
	needed := p.signs.Load()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checked == w && p.covered >= needed {
		return nil
	}
	signs := p.signs.Load()
	tasks, err := w.recentTasks(ctx, *w.vim.ServiceContent.TaskManager)
	if err != nil {
		return unavailable("reading vCenter's running tasks", err)
	}
	ctx, cancel := context.WithTimeout(ctx, predecessorPatience)
	defer cancel()
	for _, task := range tasks {
		reason, _ := task.Reason.(*types.TaskReasonUser)
		onVM := task.Entity != nil && task.Entity.Type == "VirtualMachine"
		if _, own := p.ownTasks.Load(task.Task); own || isFinished(task.State) || !onVM || !mayChangeDisks(task) ||
			reason != nil && !strings.EqualFold(reason.UserName, w.user) {
			continue
		}
		_, _ = c.waitTask(ctx, task.Task) // however it ends, the disk's consumers are read next
	}
	p.checked, p.covered = w, signs
	return nil
}
