package vsphere

import "context"

// FindPath says what an in-tree volume's path leads to, and changes nothing. A disk that bears a record of the
// path comes before the file that is there now. ErrVolumeNotFound means that there is neither, which is no
// proof that the disk is gone: it may have moved before anything was recorded.
func (c *Client) FindPath(ctx context.Context, path string) (PathTarget, error) {
	return c.inspector.FindPath(ctx, path)
}

// AdoptPath makes a disk the one that FindPath gives for a path from now on, sets its keepAfterDeleteVm, and returns
// its ID. Without a volume ID it takes the file at the path, and registers that. It refuses what InspectImport does.
func (c *Client) AdoptPath(ctx context.Context, path, volumeID string) (string, error) {
	return c.inspector.AdoptPath(ctx, path, volumeID)
}

// DetachPath returns nil once the file that is at a path now is off a node's VM. It is for a VMDK that
// AdoptPath cannot take, and never removes a boot disk.
func (c *Client) DetachPath(ctx context.Context, path, nodeID string) error {
	return c.inspector.DetachPath(ctx, path, nodeID)
}
