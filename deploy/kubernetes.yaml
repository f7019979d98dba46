# An application, `orders`, with restraint as a native sidecar. It needs Kubernetes 1.30 or later.
# Put in your two images, and make the admin token first:
#
#   kubectl create secret generic orders-restraint --from-literal=token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: orders-restraint
data:
  proxy.toml: |
    watch = true
    event_log = "json"
    admin = "0.0.0.0:9901"        # the kubelet and Prometheus reach it by the pod's address
    admin_token = "${ADMIN_TOKEN}"

    [limits]
    drain_timeout = "10s"

    [[listener]]
    listen = "0.0.0.0:8080"
    direction = "inbound"
    dependency = "app"
    trust_forwarded_proto = true  # so that behind an ingress which ends TLS, redirects keep https

    [[listener]]
    listen = "127.0.0.1:8081"
    direction = "outbound"
    dependency = "stock"
    trusted = true

    [dependency.app]
    upstreams = ["http://127.0.0.1:3000"]
    trusted = true
    deadline = "10s"

    [dependency.stock]
    upstreams = ["http://stock.${NAMESPACE}.svc:8080"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: { app: orders }
  template:
    metadata:
      labels: { app: orders }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9901"
    spec:
      # The application's pause, its own shutdown and the proxy's drain must all fit in this.
      terminationGracePeriodSeconds: 45
      initContainers:
        # A native sidecar starts before the application, and is told to stop only once the
        # application has exited. So it needs no `drain_delay`.
        - name: restraint
          image: restraint
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          env:
            - name: ADMIN_TOKEN
              valueFrom:
                secretKeyRef: { name: orders-restraint, key: token }
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9901 }
          startupProbe:
            httpGet: { path: /readyz, port: 9901 }
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /readyz, port: 9901 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9901 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            # The whole folder: a file that is mounted with `subPath` is never updated.
            - { name: restraint, mountPath: /etc/restraint, readOnly: true }
      containers:
        - name: app
          image: orders
          env:
            - { name: STOCK_URL, value: "http://127.0.0.1:8081" }
          # Through the proxy, since the application listens only on loopback.
          readinessProbe:
            httpGet: { path: /healthz, port: 8080 }
          lifecycle:
            # Requests keep coming until every caller has heard that the pod is going.
            preStop:
              sleep: { seconds: 10 }
      volumes:
        - name: restraint
          configMap: { name: orders-restraint }
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  # Headless, so that a caller's proxy balances over the pods and has a breaker for each.
  clusterIP: None
  selector: { app: orders }
  ports:
    - { name: http, port: 8080 }
