# Scores queries on S3 by a saved model, with the Dask operator. Set the image, the paths and the sizes, and
# make the Secret `dasksub-s3` first; see docs/deployment.md.
---
# Whoever reaches a scheduler can run code, so only the job's own pods may connect to its pods.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: &name dasksub-score
spec:
  podSelector: &own-pods
    matchLabels: {dask.org/cluster-name: *name}
  policyTypes: [Ingress]
  ingress:
    - from: [podSelector: *own-pods]
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: &name dasksub-score
spec:
  job:
    spec:
      # Otherwise a failing command would loop while it holds the workers.
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &unprivileged-pod
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes [{name: tmp, emptyDir: {}}]
      containers:
        - name: driver
          image: &image dasksub:0.1.0
          # The operator sets DASK_SCHEDULER_ADDRESS.
          command:
            - dasksub
            - score
            - s3://my-bucket/model.zarr
            - s3://my-bucket/queries.zarr
            - --out=s3://my-bucket/scores.zarr
            - --min-workers=2
            - --wait=15m
            - --json
          envFrom: &credentials [secretRef: {name: dasksub-s3}]
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts: &mounts [{name: tmp, mountPath: /tmp}]
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *unprivileged-pod
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              # A worker takes its threads and its memory from the limits below.
              command:
                - dask
                - worker
                - --name=$(DASK_WORKER_NAME)
                - --no-nanny
                - --dashboard-address=127.0.0.1:0
              env:
                # What a nanny would set, so that the worker gives freed memory back.
                - {name: MALLOC_TRIM_THRESHOLD_, value: "65536"}
              envFrom: *credentials
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}
              volumeMounts: *mounts
              securityContext: *unprivileged
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: *unprivileged-pod
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              command: [dask, scheduler, --port=8786, "--dashboard-address=127.0.0.1:0"]
              env:
                # A task may outlive this many pre-empted workers.
                - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "10"}
              ports: [{name: tcp-comm, containerPort: 8786}]
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "1", memory: 4Gi}
              volumeMounts: *mounts
              securityContext: *unprivileged
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: *name, dask.org/component: scheduler}
          ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm}]
