apiVersion: v1
kind: Namespace
metadata:
  name: vmdk-csi
  labels:
    # The node plugin mounts disks, which the baseline level forbids.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
