# Needs Kubernetes 1.30 or later, and an image from deploy/Dockerfile with your site in /srv.
apiVersion: v1
kind: ConfigMap
metadata:
  name: highwater
data:
  highwater.toml: |
    listen = [":8080"]
    access-log = "-"
    access-log-format = "json"
    # The kubelet probes from outside the pod. The Service does not expose this port.
    admin = "0.0.0.0:9090"
    admin-open = true
    # One for each CPU that the pod requests.
    workers = 1
    cache-size = "128MiB"
    shutdown-timeout = "20s"
    sandbox = true

    [[site]]
    hosts = ["*"]

    [[site.route]]
    path = "/"
    files = "/srv"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: highwater
spec:
  replicas: 3
  selector:
    matchLabels: { app: highwater }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: highwater }
    spec:
      # The pause before SIGTERM, then shutdown-timeout, and a margin.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # This forbids io_uring on most runtimes, and the server then takes epoll.
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: highwater }
      containers:
        - name: highwater
          image: highwater:0.1.0
          args: [run, /etc/highwater/highwater.toml]
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          # These answer under overload, so a busy pod is neither restarted nor taken out.
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 10
          lifecycle:
            # It goes on serving until every node has stopped sending it connections.
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: "1", memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/highwater, readOnly: true }
            - { name: spool, mountPath: /tmp }
      volumes:
        - name: spool
          emptyDir: {}
        - name: config
          configMap: { name: highwater }
---
apiVersion: v1
kind: Service
metadata:
  name: highwater
spec:
  selector: { app: highwater }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: highwater
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: highwater }
