# One machine, for itself alone.
#   serve deploy serve/local.yaml
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # Ray's own default for a config file is every interface
  port: 8000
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
      model: demo  # followed as it is promoted and rolled back
