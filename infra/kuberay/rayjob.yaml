# One job on the cluster of raycluster.yaml, for schedules and pipelines. By hand, `duoscope submit` checks more.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: duoscope-retina
spec:
  entrypoint: duoscope run oct s3://my-bucket/oct --name retina --set train.workers=4
  clusterSelector: {ray.io/cluster: duoscope-cluster}
  runtimeEnvYAML: |
    env_vars: {RAY_JOB_STOP_SIGNAL: SIGINT, RAY_JOB_STOP_WAIT_TIME_S: "60"}
