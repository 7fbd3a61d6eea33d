# raytrain on AWS: `make aws BUCKET=... SSH_FROM=...` once, then `ray up cluster.yaml`. See docs/clusters.md.
# The lines to look at are marked EDIT.
cluster_name: raytrain # clusters/aws-stack.yaml lets the head end only instances of this name.
max_workers: 10 # EDIT: the sum of the two limits below.
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2 # EDIT: your bucket's region.
  cache_stopped_nodes: false # Stopped instances go on billing for their disks.
auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: raytrain
  run_options: ["--ulimit nofile=65536:65536"]

# The launch templates carry the machine image, the disk, the security group and the role.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It runs the command and no tasks, so that none can exhaust its memory.
    node_config:
      InstanceType: r6i.2xlarge
      LaunchTemplate: {LaunchTemplateName: raytrain-head, Version: $Latest}
  cpu: # For `prepare`. Spot is safe here: losing a node repeats only the tasks that it was running.
    min_workers: 0
    max_workers: 8 # EDIT
    resources: {}
    node_config:
      InstanceType: m6i.4xlarge
      LaunchTemplate: {LaunchTemplateName: raytrain-worker, Version: $Latest}
      InstanceMarketOptions: {MarketType: spot}
  gpu: # On demand: losing a node holds up all the workers of a run until another has started.
    min_workers: 0
    max_workers: 2 # EDIT
    resources: {}
    docker:
      worker_image: rayproject/ray:2.61.0-py311-gpu
    node_config:
      InstanceType: g5.12xlarge # EDIT: this one has 4 GPUs of 24 GB.
      LaunchTemplate: {LaunchTemplateName: raytrain-worker, Version: $Latest}

file_mounts:
  ~/raytrain-source: .
rsync_exclude: [.git]
rsync_filter: [.gitignore]
setup_commands:
  - cd ~/raytrain-source && pip install --quiet --constraint constraints.txt . boto3
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
