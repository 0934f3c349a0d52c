# A cluster, with a proxy on every node. The nodes need MLFLOW_TRACKING_URI and DUOSCOPE_API_KEY in their own
# environment: without the key, only requests from a node itself are answered.
#   serve deploy serve/cluster.yaml --address http://head:8265
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
  request_timeout_s: 120
# By default Serve kills a proxy that takes five seconds to start, as it may on a busy machine.
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "300"
logging_config:
  enable_access_log: false
applications:
  - name: duoscope
    route_prefix: /
    import_path: duoscope.serving.deployment:application
    args:
      model: figures
      replicas: 2
      max_replicas: 16
      cpus: 1
      gpus: 0
