{{- $this := list . "node" }}
{{- $values := .Values.node }}
{{- $kubelet := clean $values.kubeletDir -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "vmdk-csi.metadata" $this | nindent 2 }}
spec:
  {{- with $values.updateStrategy }}
  updateStrategy:
    {{- toYaml (eq .type "OnDelete" | ternary (pick . "type") .) | nindent 4 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "vmdk-csi.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "vmdk-csi.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "vmdk-csi.podSpec" $this | nindent 6 }}
      automountServiceAccountToken: {{ not (empty .Values.topology.keys) }}
      dnsPolicy: Default
      {{- with $values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "vmdk-csi.container" $this | indent 10 | trim }}
          args:
            - node
            - {{ printf "--endpoint=unix://%s/plugins/%s/csi.sock" $kubelet .Values.driverName | quote }}
            - {{ printf "--registration-dir=%s/plugins_registry" $kubelet | quote }}
            - --sysfs=/host/sys
            - --http-endpoint=:{{ int $values.httpPort }}
            - --driver-name={{ .Values.driverName }}
            - --v={{ int .Values.logLevel }}
            {{- with int $values.maxVolumes }}
            - --max-volumes-per-node={{ . }}
            {{- end }}
            {{- with $values.trimPeriod }}
            - --trim-period={{ . }}
            {{- end }}
            {{- with .Values.topology.keys }}
            - --topology-keys={{ join "," . }}
            - --node-name=$(NODE_NAME)
            {{- end }}
            {{- with $values.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
          volumeMounts:
            # At the host's own path, because kubelet's calls name paths in it.
            - name: kubelet
              mountPath: {{ $kubelet | quote }}
              mountPropagation: Bidirectional
            - name: dev
              mountPath: /dev
            - name: sys
              mountPath: /host/sys
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: kubelet
          hostPath:
            path: {{ $kubelet | quote }}
            type: Directory
        - name: dev
          hostPath:
            path: /dev
            type: Directory
        - name: sys
          hostPath:
            path: {{ $values.sysfsPath | quote }}
            type: Directory
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
