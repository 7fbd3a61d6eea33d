# raytrain on your own machines: `ray up clusters/on-premises.yaml`, from the root of the checkout.
# Each needs python3.11 with venv, rsync, SSH with one key, and the NVIDIA driver if it has GPUs.
# The lines to look at are marked EDIT. See docs/clusters.md.
cluster_name: raytrain
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.1 # EDIT
  worker_ips: [192.0.2.2, 192.0.2.3] # EDIT
auth:
  ssh_user: ubuntu # EDIT
  ssh_private_key: ~/.ssh/raytrain # EDIT: Ray copies this key to the head, so make one for the purpose.

file_mounts:
  ~/raytrain-source: .
rsync_exclude: [.git]
rsync_filter: [.gitignore]
setup_commands:
  - test -d ~/raytrain-env || python3.11 -m venv ~/raytrain-env
  - grep -qs raytrain-env ~/.bashrc || echo 'export PATH=~/raytrain-env/bin:$PATH' >>~/.bashrc
  - cd ~/raytrain-source && ~/raytrain-env/bin/pip install --quiet --constraint constraints.txt .

head_start_ray_commands:
  - ray stop
  # The newer autoscaler counts the head among the workers of this provider, and so leaves one machine out.
  - >-
    ulimit -n "$(ulimit -Hn)"; RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  # `ray down` stops only the head. With --block, all of a worker's processes end once it has lost the head.
  - >-
    ulimit -n "$(ulimit -Hn)"; nohup setsid --fork ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats --block
    </dev/null >~/raytrain-worker.log 2>&1
