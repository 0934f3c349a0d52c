# A standing cluster whose GPU group grows from nothing. Name your own copies of the image, and make the secret first:
#   kubectl create secret generic duoscope --from-env-file=duoscope.env
# with DUOSCOPE_STORAGE, MLFLOW_TRACKING_URI, DUOSCOPE_API_KEY and the AWS_ variables in that file. KubeRay makes
# Ray's token, in a secret with the cluster's name.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: duoscope-cluster
spec:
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
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          containers:
            - name: worker
              image: duoscope:cuda
              envFrom: [secretRef: {name: duoscope}]
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
