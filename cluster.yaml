# Autoscaling spot GPUs on AWS, for Ray's launcher. See docs/cluster.md.
# Before `ray up cluster.yaml`, put your bucket in MASKLAB_STORE below.
cluster_name: masklab
max_workers: 12
idle_timeout_minutes: 5  # for workers. The head stays until `ray down`
auth_mode: token  # `ray up` makes ~/.ray/auth_token, and copies it to the nodes

# The launcher opens port 22 alone. `ray dashboard` reaches the dashboard through it.
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# The image settles Python and CUDA. Its Ray is the version in constraints.txt.
docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: masklab
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # It prepares tables and drives sweeps, so it is no spot instance and takes no trial.
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.2xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: &spot {MarketType: spot}
      BlockDeviceMappings: *disk
      # The role that the launcher makes for the head. Without it, workers cannot reach S3.
      IamInstanceProfile: &role {Name: ray-autoscaler-v1}
  cpu:  # for the boosted trees
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      InstanceType: m6i.4xlarge
      InstanceMarketOptions: *spot
      BlockDeviceMappings: *disk
      IamInstanceProfile: *role

# Run `ray up` from the repository's root.
file_mounts:
  ~/masklab-src: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [".gitignore"]

setup_commands:
  - cd ~/masklab-src && pip install --constraint constraints.txt .
head_setup_commands:
  - pip install --constraint ~/masklab-src/constraints.txt boto3
worker_setup_commands: []

# A job runs in the folder where the head started, and inherits its variables. MASKLAB_GPUS is set
# because Ray sees no GPU while those nodes are scaled to zero.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/masklab-src &&
    MASKLAB_STORE=s3://your-bucket/masklab MASKLAB_GPUS=1 MASKLAB_DATA=$HOME/data
    ray start --head --port=6379 --object-manager-port=8076 --disable-usage-stats
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
