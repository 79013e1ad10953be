# An existing First Class Disk. Edit its ID, size and file system. For a plain VMDK, `vmdk-csi import` prints both objects.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: existing
spec:
  storageClassName: ""
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  claimRef: {namespace: default, name: existing}
  csi:
    driver: csi.vmdk.dev
    volumeHandle: 00000000-0000-0000-0000-000000000000
    fsType: ext4
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: existing
  namespace: default
spec:
  storageClassName: ""
  volumeName: existing
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
