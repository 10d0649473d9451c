# A whole run, for the Dask operator: it starts the cluster, runs the job and removes the cluster.
# It needs the secrets asrbatch-tls and asrbatch-s3; docs/clusters.md makes them.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: asrbatch
spec:
  job:
    spec:
      restartPolicy: Never  # so that a failed run ends, and the operator removes its cluster
      volumes: &volumes
        - name: tls
          secret: {secretName: asrbatch-tls}
      containers:
        - name: job
          image: &image asrbatch
          args:
            - asrbatch
            - run
            - s3://speech/corpus
            - s3://speech/out
            - --max-skipped=1%
            - --scheduler=tls://asrbatch-scheduler:8786
            - --worker-timeout=1800
            - --tls-ca-file=/tls/tls.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
          envFrom: &credentials
            - secretRef: {name: asrbatch-s3}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
          resources:
            requests: {cpu: "2", memory: 16Gi}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          volumes: *volumes
          containers:
            - name: worker
              image: *image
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
              envFrom: *credentials
              volumeMounts: *mounts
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
