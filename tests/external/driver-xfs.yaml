# The driver with xfs as its default file system. variants.go says which specs use it.
StorageClass: {FromExistingClassName: xfs}
DriverInfo:
  Name: csi.vmdk.dev
  TestTags: ["[on xfs]"]
  SupportedSizeRange: {Min: 1Gi}
  Capabilities:
    controllerExpansion: true
    nodeExpansion: true
    onlineExpansion: true
