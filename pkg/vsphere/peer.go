package vsphere

import (
	"context"

	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere/internal/peer"
)

// Join is for the driver's own use with several vCenters, before Run. The client then calls checkFree before it
// attaches or deletes a disk. The methods of the result can change in any release.
func (c *Client) Join(checkFree func(ctx context.Context, volumeID, datastoreURL, path string) error) *peer.Service {
	c.others.CheckFree = checkFree
	return peer.New(c.attacher)
}
