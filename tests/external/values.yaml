# The chart's values for the suite's lab. The suite copies the classes for each spec.
topology:
  keys: [topology.csi.vmware.com/k8s-zone]
  storageCapacity: true

# Capacity is published only for classes that wait for a pod, which is the chart's default.
storageClasses:
  - name: ext4
  - name: xfs
    parameters: {csi.storage.k8s.io/fstype: xfs}
  - name: immediate
    volumeBindingMode: Immediate

volumeSnapshotClasses:
  - name: snapshots

volumeAttributesClasses:
  - name: gold
    parameters: {storagepolicyname: Gold}
