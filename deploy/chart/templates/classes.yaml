{{- range .Values.storageClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "vmdk-csi.labels" (list $ "class" .labels) | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) (empty .default | ternary (dict) (dict "storageclass.kubernetes.io/is-default-class" "true")) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
provisioner: {{ $.Values.driverName | quote }}
reclaimPolicy: {{ .reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ .volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" $.Values.sidecars.resizer.enabled . }}
{{- with pick . "parameters" "mountOptions" "allowedTopologies" }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- range .Values.volumeSnapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ .name | quote }}
  labels:
    {{- $labels := merge (dict) (.labels | default dict) (empty .velero | ternary (dict) (dict "velero.io/csi-volumesnapshot-class" "true")) }}
    {{- include "vmdk-csi.labels" (list $ "class" $labels) | nindent 4 }}
  {{- with merge (dict) (.annotations | default dict) (empty .default | ternary (dict) (dict "snapshot.storage.kubernetes.io/is-default-class" "true")) }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
driver: {{ $.Values.driverName | quote }}
deletionPolicy: {{ .deletionPolicy | default "Delete" }}
{{- end }}

{{- range .Values.volumeAttributesClasses }}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: {{ .name | quote }}
  labels:
    {{- include "vmdk-csi.labels" (list $ "class" .labels) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
driverName: {{ $.Values.driverName | quote }}
parameters:
  {{- toYaml .parameters | nindent 2 }}
{{- end }}
