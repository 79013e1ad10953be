# What the driver can do, in the form that the suite's -storage.testdriver reads. The classes are in values.yaml.
StorageClass: {FromExistingClassName: ext4}
SnapshotClass: {FromExistingClassName: snapshots}
VolumeAttributesClass: {FromExistingClassName: gold}
DriverInfo:
  Name: csi.vmdk.dev
  SupportedSizeRange: {Min: 1Gi}
  # 100 MiB. The suite's next size, 1 GiB, would not fit the claim.
  MaxFileSize: 104857600
  SupportedFsType: {"": {}, ext3: {}, ext4: {}, xfs: {}}
  SupportedMountOption: {dirsync: {}, noatime: {}}
  TopologyKeys: [topology.csi.vmware.com/k8s-zone]
  Capabilities:
    block: true
    capacity: true
    controllerExpansion: true
    exec: true
    fsGroup: true
    multiplePVsSameID: true
    multipods: true
    nodeExpansion: true
    offlineExpansion: true
    onlineExpansion: true
    persistence: true
    pvcDataSource: true
    readWriteOncePod: true
    snapshotDataSource: true
    topology: true
    volumeLimits: true
  StressTestOptions: {NumPods: 10, NumRestarts: 3}
  # A volume may have three snapshots, by default.
  VolumeSnapshotStressTestOptions: {NumPods: 5, NumSnapshots: 3}
