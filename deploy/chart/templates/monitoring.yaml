{{- define "vmdk-csi.monitoringMetadata" -}}
name: {{ (first .).Values.nameOverride }}-monitoring
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "vmdk-csi.labels" (list (first .) "monitoring" (last .).labels) | nindent 2 }}
{{- with (last .).annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- $values := .Values.monitoring }}
{{- if $values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "vmdk-csi.monitoringMetadata" (list . $values.podMonitor) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Values.nameOverride | quote }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $values.podMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: component}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}

{{- if $values.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "vmdk-csi.monitoringMetadata" (list . $values.rules) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace `namespace="vmdk-csi"` (printf "namespace=%q" .Release.Namespace) | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if $values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vmdk-csi.monitoringMetadata" (list . $values.dashboard) | nindent 2 }}
data:
  vmdk-csi.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
