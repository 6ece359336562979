apiVersion: v1
kind: Namespace
metadata:
  name: telemetry
  labels:
    # The other levels forbid the host's namespaces and folders.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: List
items:
  # For every node that NVIDIA's GPU Operator does not manage.
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: telemetry-collector
      namespace: telemetry
      labels:
        app.kubernetes.io/name: telemetry-collector
    spec:
      selector:
        matchLabels:
          app.kubernetes.io/name: telemetry-collector
      template:
        metadata:
          labels:
            app.kubernetes.io/name: telemetry-collector
        spec: &pod
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions:
                      - key: nvidia.com/gpu.deploy.dcgm-exporter
                        operator: DoesNotExist
          hostNetwork: true # The node's links.
          hostPID: true # The pods' processes, and the file locks that tell which are at work.
          # runtimeClassName: nvidia # For the GPUs, unless it is the default. Request none of them.
          automountServiceAccountToken: false
          tolerations:
            - operator: Exists
              effect: NoSchedule # GPU nodes are usually tainted.
          containers:
            - name: collector
              # No registry has this image. Build deploy/Dockerfile, and push it to your own.
              image: registry.example.com/cluster-telemetry:0.1.0
              args:
                - collect
                - --containers
                - --host-root=/host
                - --node=$(NODE_NAME)
                - --listen=[$(NODE_IP)]:10950
              env:
                - name: TELEMETRY_SPOOL
                  value: /host/tmp
                - name: NODE_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: spec.nodeName
                - name: NODE_IP
                  valueFrom:
                    fieldRef:
                      fieldPath: status.hostIP
              ports:
                - name: metrics
                  containerPort: 10950
              livenessProbe:
                httpGet:
                  path: /healthz
                  port: metrics
                periodSeconds: 30
                timeoutSeconds: 5
              resources:
                requests:
                  cpu: 50m
                  memory: 64Mi
                limits: # None on CPU: a throttled sampler would blur the links' bursts.
                  memory: 1Gi
              securityContext:
                # Only user 0 can read which GPUs a pod holds and never uses. For those, set user 0,
                # remove runAsNonRoot, and uncomment the two entries named `devices`.
                runAsNonRoot: true
                runAsUser: 65534
                runAsGroup: 0 # To list /var/log/pods.
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities:
                  drop: [ALL]
                seccompProfile:
                  type: RuntimeDefault
              volumeMounts:
                - name: spool
                  mountPath: /host/tmp
                  readOnly: true
                - name: sys
                  mountPath: /sys
                  readOnly: true
                - name: cgroups # The pods' limits. A runtime may cover these with the container's own.
                  mountPath: /sys/fs/cgroup
                  readOnly: true
                - name: pods # The folders' names give each pod's name and namespace.
                  mountPath: /host/var/log/pods
                  readOnly: true
                # - name: devices
                #   mountPath: /host/var/lib/kubelet/device-plugins
                #   readOnly: true
          volumes:
            - name: spool
              hostPath:
                path: /tmp
                type: Directory
            - name: sys
              hostPath:
                path: /sys
                type: Directory
            - name: cgroups
              hostPath:
                path: /sys/fs/cgroup
                type: Directory
            - name: pods
              hostPath:
                path: /var/log/pods
                type: Directory
            # - name: devices
            #   hostPath:
            #     path: /var/lib/kubelet/device-plugins
  # The same pod, for the nodes that it does.
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: telemetry-gpu-collector
      namespace: telemetry
      labels:
        app.kubernetes.io/name: telemetry-gpu-collector
    spec:
      selector:
        matchLabels:
          app.kubernetes.io/name: telemetry-gpu-collector
      template:
        metadata:
          labels:
            app.kubernetes.io/name: telemetry-gpu-collector
        spec:
          <<: *pod
          runtimeClassName: nvidia # Remove this if the Operator's NRI plugin is on.
          # The Operator changes this label to upgrade the driver. The pod then leaves, and with it
          # the handle on NVML that would keep the old driver loaded.
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions:
                      - key: nvidia.com/gpu.deploy.dcgm-exporter
                        operator: In
                        values: ["true"]
