# One Redis. While it is away, each gateway enforces a share of each limit. To use a managed Redis
# or a Sentinel instead, drop this file and change [redis] in gateway.toml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sluicegate-redis
spec:
  serviceName: sluicegate-redis
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: sluicegate-redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluicegate-redis
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:7-alpine
          command: ["redis-server"]
          args:
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --maxmemory
            - 256mb
            - --maxmemory-policy
            - noeviction
            - --requirepass
            - $(REDIS_PASSWORD)
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: sluicegate
                  key: REDIS_PASSWORD
          ports:
            - name: redis
              containerPort: 6379
          readinessProbe:
            tcpSocket:
              port: redis
            periodSeconds: 2
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 640Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: ["ReadWriteOnce"]
        resources:
          requests:
            storage: 2Gi
---
apiVersion: v1
kind: Service
metadata:
  name: sluicegate-redis
spec:
  selector:
    app.kubernetes.io/name: sluicegate-redis
  ports:
    - name: redis
      port: 6379
      targetPort: redis
