# Machines that you own, for Ray's launcher. See docs/cluster.md.
# Each needs Docker with NVIDIA's container toolkit, and your SSH key. Fill in the addresses, the
# user and MASKLAB_STORE. Keep them on a private network: Ray's traffic is not encrypted.
cluster_name: masklab
auth_mode: token  # `ray up` makes ~/.ray/auth_token, and copies it to the nodes

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu

# The image settles Python and CUDA. Its Ray is the version in constraints.txt.
docker:
  image: rayproject/ray:2.61.0-py311-gpu
  container_name: masklab
  run_options:
    - --ulimit nofile=65536:65536
    # A folder that all machines mount, such as NFS. For S3, mount ~/.aws at /home/ray/.aws instead.
    - --volume /mnt/masklab:/mnt/masklab

# Run `ray up` from the repository's root.
file_mounts:
  ~/masklab-src: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [".gitignore"]

setup_commands:
  - cd ~/masklab-src && pip install --constraint constraints.txt .

# A job runs in the folder where the head started, and inherits its variables.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/masklab-src &&
    MASKLAB_STORE=/mnt/masklab/store MASKLAB_DATA=/mnt/masklab/data
    ray start --head --port=6379 --disable-usage-stats
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
