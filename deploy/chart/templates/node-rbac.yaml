{{- $this := list . "node" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vmdk-csi.metadata" $this | nindent 2 }}
{{- if .Values.topology.keys }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vmdk-csi.clusterMetadata" $this | nindent 2 }}
rules:
  # To read its own Node's zone.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
{{ include "vmdk-csi.binding" (append $this "ClusterRole") }}
{{- end }}
{{- if .Values.openshift.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vmdk-csi.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
{{ include "vmdk-csi.binding" (append $this "Role") }}
{{- end }}
