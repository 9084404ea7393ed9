# One Slurm job for each of a sweep's jobs: -m hydra/launcher=slurm hydra.launcher.partition=...
defaults:
  - submitit_slurm

timeout_min: 1440
max_num_timeout: 10  # how often a job that reaches that limit goes back into the queue
nodes: ${trainer.num_nodes}
tasks_per_node: 1  # Slurm starts the ranks, so keep this equal to trainer.devices
gpus_per_node: ${.tasks_per_node}
cpus_per_task: 8
mem_gb: 32
