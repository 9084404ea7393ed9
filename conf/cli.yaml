# The command line's root config: an experiment's data settings, and the command to run.
defaults:
  - _self_
  - experiment: none
  - command: inspect
  - model: auto
  - inference: none
  - trainer: default
  - logger: csv
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

ckpt_path: null   # resume from this checkpoint, or validate, test or predict with it
init_from: null   # load this checkpoint's weights, and nothing else
metric: null      # the logged value that a run reports; null asks the model
better: null      # higher or lower; null infers it from the model and the metric's name
baseline: null    # the variant that a report compares with, as in baseline=aug=none; null is the first
harmless: null    # code, data or weights: edits to these do not make finished jobs run again

hydra:
  job:
    name: densefeed
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  callbacks:
    protect:
      _target_: densefeed.study.protection.ProtectResults
    report:
      _target_: densefeed.study.launching.SweepReport
  help:
    template: |-
      densefeed: Lightning DataModules for optical flow, semantic segmentation and LiDAR.

      Examples:
        densefeed
        densefeed dataset=sintel dataset.root=~/data/Sintel crop=random crop.size=[368,768] aug=raft
        densefeed experiment=mmseg_voc dataset.root=~/data/VOCdevkit command=check
        densefeed -m command=fit aug=none,basic,heavy seed=0,1
        densefeed -m command=fit aug=heavy without=each seed=0,1,2 hydra.sweep.dir=studies/a

      Groups, chosen as group=option (val_dataset takes the options of dataset):
      $APP_CONFIG_GROUPS

      Values, set as name=value:
        batch_size  global_batch_size  eval_batch_size  num_gpus  num_workers  seed
        steps_per_epoch  num_augments  without  ckpt_path  init_from  prediction_dir

      Flags:
        -m                   Sweep over comma-separated values
        --cfg job            Show the settings that apply, and run nothing
        --list [WHAT]        Describe the datasets, steps or experiments, or one step, such as blur
        -sc install=bash     Print tab completion, for eval "$$(densefeed -sc install=bash)"
        --version
