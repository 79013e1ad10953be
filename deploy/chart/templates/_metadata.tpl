{{/* The labels that select one component's pods. Takes (list $ component). */}}
{{- define "vmdk-csi.selector" -}}
app.kubernetes.io/name: {{ (first .).Values.nameOverride | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* An object's labels. Takes (list $ component extraLabels). Ours win, so that no value can break a selector. */}}
{{- define "vmdk-csi.labels" -}}
{{- $root := first . }}
{{- $ours := include "vmdk-csi.selector" (initial .) | fromYaml }}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $root.Release.Service }}
{{- mergeOverwrite (dict) ($root.Values.commonLabels | default dict) (last . | default dict) $ours | toYaml }}
{{- end }}

{{/* The name and labels of a cluster-wide object. Takes (list $ component). */}}
{{- define "vmdk-csi.clusterMetadata" -}}
name: {{ (first .).Values.nameOverride }}-{{ last . }}
labels:
  {{- include "vmdk-csi.labels" (append . dict) | nindent 2 }}
{{- end }}

{{/* The same, in the release's namespace. */}}
{{- define "vmdk-csi.metadata" -}}
{{ include "vmdk-csi.clusterMetadata" . }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* A binding of the component's role to its ServiceAccount. Takes (list $ component Role|ClusterRole). */}}
{{- define "vmdk-csi.binding" -}}
{{- $root := first . }}
{{- $name := printf "%s-%s" $root.Values.nameOverride (index . 1) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ last . }}Binding
metadata:
  {{- include (eq (last .) "Role" | ternary "vmdk-csi.metadata" "vmdk-csi.clusterMetadata") (initial .) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ last . }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $root.Release.Namespace | quote }}
{{- end }}
