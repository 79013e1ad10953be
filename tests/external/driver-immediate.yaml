# The driver with a class that makes a volume before any pod asks for it. variants.go says which specs use it.
StorageClass: {FromExistingClassName: immediate}
VolumeAttributesClass: {FromExistingClassName: gold}
DriverInfo:
  Name: csi.vmdk.dev
  TestTags: ["[bound at once]"]
  SupportedSizeRange: {Min: 1Gi}
  Capabilities:
    block: true
    multipods: true
  VolumeModifyStressTestOptions: {NumPods: 10}
