# A later entry overrides an earlier one, and the command line overrides them all.
defaults:
  - _self_
  - family: null
  - env: null
  - algo: null
  - experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  output_subdir: null
  job:
    name: bellmark
    chdir: false
