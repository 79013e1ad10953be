# Needs storageclass.yaml. The pod gets the disk itself, never formatted.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: raw
spec:
  storageClassName: vmdk
  volumeMode: Block
  accessModes: [ReadWriteOncePod]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: raw
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: raw
      image: busybox:1.37
      command: [sh, -c, 'blockdev --getsize64 /dev/data && exec sleep 2147483647']
      volumeDevices:
        - {name: data, devicePath: /dev/data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: raw}
