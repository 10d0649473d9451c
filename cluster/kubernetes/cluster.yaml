# A standing cluster, for notebooks: asrbatch.submit(..., scheduler="tls://asrbatch-scheduler:8786").
# It needs the same secrets as job.yaml, and takes its place: both use the name asrbatch.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: asrbatch
spec:
  worker:
    replicas: 8
    spec:
      volumes: &volumes
        - name: tls
          secret: {secretName: asrbatch-tls}
      containers:
        - name: worker
          image: &image asrbatch
          args:
            - dask
            - worker
            - tls://asrbatch-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --nthreads=16  # asrbatch gives each thread a process
            - --no-nanny
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          envFrom:
            - secretRef: {name: asrbatch-s3}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
          resources:
            requests: {cpu: "16", memory: 24Gi}
            limits: {memory: 24Gi}
  scheduler:
    spec:
      volumes: *volumes
      containers:
        - name: scheduler
          image: *image
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --no-dashboard
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          env:
            - {name: DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH, value: "0"}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          volumeMounts: *mounts
          resources:
            requests: {cpu: "1", memory: 4Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: asrbatch
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
