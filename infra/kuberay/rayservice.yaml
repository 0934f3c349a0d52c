# A server on a cluster of its own, with the secret of raycluster.yaml. It follows the registry, so a promotion
# needs no change here.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: duoscope-figures
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000, request_timeout_s: 120}
    logging_config: {enable_access_log: false}
    applications:
      - name: duoscope
        import_path: duoscope.serving.deployment:application
        args: {model: figures, replicas: 2, max_replicas: 32, cpus: 1, gpus: 0}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the head runs each job's driver, and no worker
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: head
              image: duoscope
              envFrom: [secretRef: {name: duoscope}]
              resources:
                limits: {cpu: "2", memory: 16Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000}
            containers:
              - name: worker
                image: duoscope
                envFrom: [secretRef: {name: duoscope}]
                resources:
                  limits: {cpu: "8", memory: 16Gi}
