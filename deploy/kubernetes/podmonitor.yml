# For the Prometheus Operator. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: telemetry-collector
  namespace: telemetry
  labels:
    app.kubernetes.io/name: telemetry-collector
spec:
  selector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: In
        values: [telemetry-collector, telemetry-gpu-collector]
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      honorLabels: true # Every series has a `node` of its own.
      relabelings:
        - action: replace
          targetLabel: job # The name that the alert rules expect.
          replacement: telemetry
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        - action: labeldrop # Or a new pod would start every series afresh.
          regex: pod
