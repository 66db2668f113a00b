apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluicegate
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: sluicegate
  # A pod stops only once its replacement has been ready for a while.
  minReadySeconds: 5
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluicegate
    spec:
      # Above `drain_delay` and `drain_timeout` together, with time to settle up in Redis.
      terminationGracePeriodSeconds: 50
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: sluicegate
      containers:
        - name: sluicegate
          image: sluicegate
          args: ["run", "-c", "/etc/sluicegate/gateway.toml"]
          envFrom:
            - secretRef:
                name: sluicegate
          ports:
            - name: http
              containerPort: 8080
            - name: admin
              containerPort: 9090
          startupProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          # Not /readyz, which fails during a drain.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: ["ALL"]
          volumeMounts:
            - name: config
              mountPath: /etc/sluicegate
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: sluicegate
---
apiVersion: v1
kind: Service
metadata:
  name: sluicegate
spec:
  type: LoadBalancer
  # Or the gateway would see the nodes' addresses, and count many clients as one.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: sluicegate
  ports:
    - name: http
      port: 80
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sluicegate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: sluicegate
