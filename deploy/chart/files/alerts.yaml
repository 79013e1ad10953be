# A Prometheus rule file. The chart puts the release's namespace in each selector.
groups:
  - name: vmdk-csi
    rules:
      - alert: VmdkCsiControllerAbsent
        expr: absent(vmdk_csi_vcenter_session_up{namespace="vmdk-csi"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller replica reports metrics.
          description: Without one, no volume attaches and no node fails over. Check the pods in {{ $labels.namespace }}.

      - alert: VmdkCsiVCenterUnavailable
        expr: max by (namespace, vcenter) (vmdk_csi_vcenter_session_up{namespace="vmdk-csi"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller replica is connected to vCenter.
          description: Its mounted volumes work, but none attaches and none of its nodes fails over. The controller's log gives the cause.

      - alert: VmdkCsiReplicaDisconnected
        expr: |
          vmdk_csi_vcenter_session_up{namespace="vmdk-csi"} == 0
          and on (namespace, vcenter) vmdk_csi_vcenter_session_up{namespace="vmdk-csi"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: One controller replica cannot reach vCenter.
          description: If {{ $labels.pod }} is a leader, its work has stopped. Delete the pod so that another replica leads.

      - alert: VmdkCsiLoginPending
        expr: max by (namespace, vcenter) (vmdk_csi_vcenter_login_pending{namespace="vmdk-csi"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The credentials in the Secret do not log in to vCenter.
          description: The controller works on its earlier session, which a restart of it or of vCenter would end. Its log gives the cause.

      - alert: VmdkCsiNodePluginDown
        expr: up{namespace="vmdk-csi", container="vmdk-csi", component="node"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node plugin does not answer.
          description: Volumes cannot be mounted or unmounted on {{ $labels.node }}. Check the node and the pod {{ $labels.pod }}.

      # A long restore or snapshot answers its retries with Aborted or DeadlineExceeded, and is not failing.
      - alert: VmdkCsiCallsFailing
        expr: |
          sum by (namespace, pod, method) (
            rate(vmdk_csi_rpc_duration_seconds_count{namespace="vmdk-csi", code!="OK"}[5m])
            unless
            rate(vmdk_csi_rpc_duration_seconds_count{namespace="vmdk-csi", method=~"CreateVolume|CreateSnapshot", code=~"Aborted|DeadlineExceeded"}[5m])
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A CSI call keeps failing.
          description: The log of {{ $labels.pod }} names the volume and the cause of each failed {{ $labels.method }}.

      - alert: VmdkCsiAttachSlow
        expr: |
          histogram_quantile(0.9, sum by (namespace, le) (
            rate(vmdk_csi_rpc_duration_seconds_bucket{namespace="vmdk-csi", method=~"ControllerPublishVolume|ControllerUnpublishVolume"}[10m])
          )) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One attach or detach in ten takes more than 30 seconds.
          description: A failover would be as slow. Look at vCenter's task queue and at the datastores' latency.

      - alert: VmdkCsiNodeFenced
        expr: sum by (namespace) (increase(vmdk_csi_failover_steps_total{namespace="vmdk-csi", step="fence"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Failover has fenced a node.
          description: Run "kubectl get events -A --field-selector reason=FailoverFence" to see which.

      # A reason that is not listed here, a new one included, needs an operator.
      - alert: VmdkCsiFailoverBlocked
        expr: |
          max by (namespace, reason) (
            vmdk_csi_failover_held_nodes{namespace="vmdk-csi", reason!~"AwaitingEviction|AwaitingKubelet|KubeletAlive|PowerOffDelay|WaitMode|OptedOut|Paused|DryRun|VCenterUnavailable"}
          ) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A node's volumes cannot move without an operator.
          description: Run "kubectl get events -A --field-selector reason=FailoverHeld{{ $labels.reason }}" for the node and the remedy.

      - alert: VmdkCsiFailoverWaiting
        expr: |
          max by (namespace, reason) (
            vmdk_csi_failover_held_nodes{namespace="vmdk-csi", reason=~"AwaitingEviction|AwaitingKubelet|KubeletAlive|PowerOffDelay|WaitMode|OptedOut|Paused|DryRun|VCenterUnavailable"}
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A setting, a live kubelet or a vCenter outage holds failover back.
          description: Run "kubectl get events -A --field-selector reason=FailoverHeld{{ $labels.reason }}" for the node and the remedy.

      - alert: VmdkCsiFailoverPaused
        expr: max by (namespace) (vmdk_csi_failover_paused{namespace="vmdk-csi"}) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: Failover has been paused for two hours.
          description: To resume it, remove the annotation csi.vmdk.dev/failover from the CSIDriver.
