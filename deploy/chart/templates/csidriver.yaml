apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ .Values.driverName | quote }}
  labels:
    {{- include "vmdk-csi.labels" (list . "driver" dict) | nindent 4 }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: File
  seLinuxMount: true
  storageCapacity: {{ .Values.topology.storageCapacity }}
  volumeLifecycleModes: [Persistent]
