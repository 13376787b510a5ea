# One CronJob for each node, as a baseline belongs to a host. Replace gpu01, and set the image.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: allocbench-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: allocbench-gpu01
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  jobTemplate:
    spec:
      backoffLimit: 0 # exit 1 is a verdict, and a retry could hide it
      activeDeadlineSeconds: 23400 # 2 h pending, and 4.5 h for the night
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          nodeSelector:
            kubernetes.io/hostname: gpu01
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          securityContext:
            runAsNonRoot: true
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: allocbench
              image: allocbench:0.1.0
              # The pod's own host name is new every night, so it would never have a baseline.
              args: [nightly, --host, $(NODE_NAME), --results, /results, --no-report, --keep-days, "365"]
              env:
                - name: NODE_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: spec.nodeName
                - name: ALLOCBENCH_LOCK_DIR
                  value: /locks
              resources:
                requests: # no CPU limit: throttling would look like a slow driver
                  cpu: "8"
                  memory: 16Gi
                limits:
                  nvidia.com/gpu: 1
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: [ALL]
              volumeMounts:
                - {name: results, mountPath: /results}
                - {name: locks, mountPath: /locks}
          volumes:
            - name: results
              persistentVolumeClaim:
                claimName: allocbench-results
            # Shares the GPU lock with allocbench on the node itself. If nobody runs it there,
            # `emptyDir: {}` will do, and keeps the node's /tmp out of the pod.
            - name: locks
              hostPath: {path: /tmp, type: Directory}
