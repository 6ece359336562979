# A job with an unchanged image. Copy what is marked into each pod template of your own job.
apiVersion: batch/v1
kind: Job
metadata:
  name: wmt
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers: # Copy this.
        - name: telemetry
          image: registry.example.com/cluster-telemetry:0.1.0 # The DaemonSet's.
          # The last word is the run's id, and the same for all of the job's pods.
          command: [python, -m, collectors.containers.pod, "$(NAMESPACE).wmt"]
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          volumeMounts:
            - {name: telemetry-probe, mountPath: /.telemetry/probe}
            - name: telemetry-spool
              mountPath: /.telemetry/spool
              subPathExpr: telemetry-spool-pods/run@pod@$(POD_UID)
      containers:
        - name: train
          image: registry.example.com/your-image
          command: [python3, train.py]
          resources:
            limits: {cpu: 500m, memory: 1Gi}
          env: # Copy these.
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: TELEMETRY_RUN_SPOOL, value: /.telemetry/spool}
            # This replaces the image's PYTHONPATH. If it has one, add it after a colon.
            - {name: PYTHONPATH, value: /.telemetry/probe/boot}
          volumeMounts: # Copy these. The pod sees only its own folder of the node's /tmp.
            - {name: telemetry-probe, mountPath: /.telemetry/probe, readOnly: true}
            - name: telemetry-spool
              mountPath: /.telemetry/spool
              subPathExpr: telemetry-spool-pods/run@pod@$(POD_UID)
      volumes: # Copy these.
        - {name: telemetry-probe, emptyDir: {}}
        - {name: telemetry-spool, hostPath: {path: /tmp, type: Directory}}
