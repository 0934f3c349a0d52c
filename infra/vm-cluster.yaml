# Ray's own launcher, on AWS. Fill in the image, the bucket, the MLflow server and the instance profiles, then:
#   ray get-auth-token --generate && ray up infra/vm-cluster.yaml && ray dashboard infra/vm-cluster.yaml
#   duoscope submit oct s3://my-bucket/oct --address http://127.0.0.1:8265
cluster_name: duoscope
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-1
  use_internal_ips: true  # no node gets a public address

auth:
  ssh_user: ubuntu

docker:
  image: duoscope:cuda
  container_name: duoscope
  run_options:
    - --env DUOSCOPE_STORAGE=s3://my-bucket/storage
    - --env MLFLOW_TRACKING_URI=http://my-mlflow:5000
    - --env AWS_REGION=eu-west-1
    - --env AWS_EC2_METADATA_DISABLED=false  # the nodes reach the bucket by their instance profile

file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: my-duoscope-head}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: my-duoscope-worker}
      BlockDeviceMappings: *disk
head_node_type: head

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
