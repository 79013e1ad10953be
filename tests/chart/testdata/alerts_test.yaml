# For `promtool test rules`, on the rules as the chart renders them in the namespace "storage".
# Each case reads all the firing alerts, so it also holds that the others are quiet. A sample is a minute.
rule_files: [rules.json]
evaluation_interval: 1m
tests:
  - name: a healthy driver with passing errors, a long restore and a troubled neighbour is quiet
    interval: 1m
    input_series:
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a"}', values: 1x10 0 0 1x30}
      - {series: 'vmdk_csi_vcenter_session_up{namespace="other", pod="b"}', values: 0x40}
      - {series: 'up{namespace="storage", container="vmdk-csi", component="node", node="n1"}', values: 1x10 0x9 1x20}
      - {series: 'vmdk_csi_rpc_duration_seconds_count{namespace="storage", pod="a", method="NodeStageVolume", code="OK"}', values: 0+5x40}
      - {series: 'vmdk_csi_rpc_duration_seconds_count{namespace="storage", pod="a", method="NodeStageVolume", code="NotFound"}', values: 0+1x5 5x35}
      - {series: 'vmdk_csi_rpc_duration_seconds_count{namespace="storage", pod="a", method="CreateVolume", code="DeadlineExceeded"}', values: 0+1x40}
      - {series: 'vmdk_csi_rpc_duration_seconds_bucket{namespace="storage", method="ControllerPublishVolume", le="10"}', values: 0+19x40}
      - {series: 'vmdk_csi_rpc_duration_seconds_bucket{namespace="storage", method="ControllerPublishVolume", le="60"}', values: 0+20x40}
      - {series: 'vmdk_csi_rpc_duration_seconds_bucket{namespace="storage", method="ControllerPublishVolume", le="+Inf"}', values: 0+20x40}
      - {series: 'vmdk_csi_failover_steps_total{namespace="storage", step="fence"}', values: 3x20 0x20}
      - {series: 'vmdk_csi_failover_held_nodes{namespace="storage", reason="AwaitingEviction"}', values: 1x6 0x33}
      - {series: 'vmdk_csi_failover_paused{namespace="storage"}', values: 1x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: the controller disappears
    interval: 1m
    input_series:
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a"}', values: 1 stale}
      - {series: 'vmdk_csi_vcenter_session_up{namespace="other", pod="b"}', values: 1x10}
    promql_expr_test:
      - {expr: &firing 'sum without (alertstate, severity, namespace) (ALERTS{alertstate="firing"})', eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="VmdkCsiControllerAbsent"}', value: 1}]}

  - name: one replica loses vCenter, and then both
    interval: 1m
    input_series:
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a"}', values: 0x20}
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="b"}', values: 1x9 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="VmdkCsiReplicaDisconnected", pod="a"}', value: 1}]}
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="VmdkCsiVCenterUnavailable"}', value: 1}]}

  - name: one of two vCenters is down
    interval: 1m
    input_series:
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a", vcenter="east"}', values: 1x10}
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a", vcenter="west"}', values: 0x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: [{labels: '{alertname="VmdkCsiVCenterUnavailable", vcenter="west"}', value: 1}]}

  - name: the Secret has a password that vCenter does not accept
    interval: 1m
    input_series:
      - {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a"}', values: 1x20}
      - {series: 'vmdk_csi_vcenter_login_pending{namespace="storage", pod="a"}', values: 1x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 10m, exp_samples: [{labels: '{alertname="VmdkCsiLoginPending"}', value: 1}]}

  - name: a node plugin is down
    interval: 1m
    input_series:
      - &connected {series: 'vmdk_csi_vcenter_session_up{namespace="storage", pod="a"}', values: 1x130}
      - {series: 'up{namespace="storage", container="vmdk-csi", component="node", node="n1"}', values: 0x20}
      - {series: 'up{namespace="storage", container="vmdk-csi", component="node", node="n2"}', values: 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="VmdkCsiNodePluginDown", container="vmdk-csi", component="node", node="n1"}', value: 1}]

  - name: one volume fails at kubelet's slowest retry, and attaches hang
    interval: 1m
    input_series:
      - *connected
      - {series: 'vmdk_csi_rpc_duration_seconds_count{namespace="storage", pod="n", method="NodeStageVolume", code="Aborted"}', values: 0 0 1 1 2 2 3 3 4 4 5 5 6 6 7 7 8 8 9 9 10}
      - {series: 'vmdk_csi_rpc_duration_seconds_bucket{namespace="storage", method="ControllerPublishVolume", le="30"}', values: 0+1x20}
      - {series: 'vmdk_csi_rpc_duration_seconds_bucket{namespace="storage", method="ControllerPublishVolume", le="120"}', values: 0+2x20}
      - {series: 'vmdk_csi_rpc_duration_seconds_bucket{namespace="storage", method="ControllerPublishVolume", le="+Inf"}', values: 0+2x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="VmdkCsiCallsFailing", pod="n", method="NodeStageVolume"}', value: 1}
          - {labels: '{alertname="VmdkCsiAttachSlow"}', value: 1}

  - name: a node is fenced, one of its disks is pinned, and another node has opted out
    interval: 1m
    input_series:
      - *connected
      - {series: 'vmdk_csi_failover_steps_total{namespace="storage", step="fence"}', values: 0 1x30}
      - {series: 'vmdk_csi_failover_held_nodes{namespace="storage", reason="DiskPinned"}', values: 0 1x10 0x20}
      - {series: 'vmdk_csi_failover_held_nodes{namespace="storage", reason="OptedOut"}', values: 0 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="VmdkCsiNodeFenced"}', value: 1}
          - {labels: '{alertname="VmdkCsiFailoverBlocked", reason="DiskPinned"}', value: 1}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="VmdkCsiFailoverWaiting", reason="OptedOut"}', value: 1}]}

  - name: a pause is forgotten
    interval: 1m
    input_series:
      - *connected
      - {series: 'vmdk_csi_failover_paused{namespace="storage", pod="a"}', values: 1x130}
    promql_expr_test:
      - {expr: *firing, eval_time: 2h, exp_samples: [{labels: '{alertname="VmdkCsiFailoverPaused"}', value: 1}]}
