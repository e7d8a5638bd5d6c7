apiVersion: batch/v1
kind: Job
metadata:
  name: @name@
  labels:
    app.kubernetes.io/name: highwater-lab
spec:
  completionMode: Indexed
  completions: @shards@
  parallelism: @shards@
  backoffLimit: 0
  activeDeadlineSeconds: @deadline@
  template:
    metadata:
      labels:
        app.kubernetes.io/name: highwater-lab
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: highwater-lab
      containers:
        - name: load
          image: @image@
          command: ["highwater-lab", "load"]
          args:@args@
          env:
            - name: @count-variable@
              value: "@shards@"
          resources:
            requests:
              cpu: "@threads@"
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: ["ALL"]
            seccompProfile:
              type: RuntimeDefault
