apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: vmdk
provisioner: csi.vmdk.dev
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  csi.storage.k8s.io/fstype: ext4
  # With neither of these, the shared datastore with the most free space is used.
  # datastore: my-datastore
  # storagepolicyname: my-policy
