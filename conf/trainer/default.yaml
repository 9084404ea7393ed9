# Arguments of Lightning's Trainer. Add any other with a plus: +trainer.gradient_clip_val=1
accelerator: auto
devices: null  # on each node; null is num_gpus where there are that many GPUs, and else 1
num_nodes: 1
strategy: null  # null is DDP wherever there are several devices
precision: 32-true
max_epochs: null  # null is 8, unless max_steps is given
max_steps: -1
accumulate_grad_batches: 1
limit_train_batches: null
limit_val_batches: null
check_val_every_n_epoch: 1
log_every_n_steps: 4
