package admin

import (
	"context"
	"errors"

	"github.com/vmdk-csi/vmdk-csi/pkg/controller"
	"github.com/vmdk-csi/vmdk-csi/pkg/vsphere"
)

const remakeClass = "Parameters cannot be changed, so delete the class and make it anew. Its volumes stay."

func checkClasses(o objects) (findings []Finding) {
	for _, class := range o.classes {
		if _, err := controller.CheckStorageClass(class.Parameters); err != nil && class.Provisioner == o.driver {
			findings = append(findings, found(Error, "storage-class", class.Name, "it can make no volume: %v", err).fix(remakeClass))
		}
	}
	return findings
}

// checkPlacement asks whether vCenter has the datastore and the policy that each class names, and room there.
func checkPlacement(ctx context.Context, vc *vsphere.Client, o objects) (findings []Finding) {
	for _, class := range o.classes {
		placement, err := controller.CheckStorageClass(class.Parameters)
		if err != nil || class.Provisioner != o.driver {
			continue
		}
		switch _, largest, err := vc.Capacity(ctx, placement); {
		case errors.Is(err, vsphere.ErrInvalid):
			findings = append(findings, found(Error, "storage-class", class.Name, "it can make no volume: %v", err).fix(remakeClass))
		case err != nil:
			findings = append(findings, found(Warning, "storage-class", class.Name, "%v", err).fix("Look the message up in docs/troubleshooting.md."))
		case largest == 0:
			findings = append(findings, found(Warning, "storage-class", class.Name, "no datastore that fits it has room").fix("Free some space, or let it use more datastores."))
		}
	}
	return findings
}
