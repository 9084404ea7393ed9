# A sweep's jobs side by side on this machine: -m hydra/launcher=parallel
defaults:
  - joblib

n_jobs: 2
