# Which of four kinds is a synthetic clip? To fine-tune, add init_from=RUN of audiovisual-small.
name: audiovisual-action-small
description: Action classification on synthetic clips
task: audiovisual-action
params:
  synthetic: 8192
  frames: 32
  size: 16
  fps: 16
  sample_rate: 4096
  width: 8
  shallow: true
  bn_momentum: 0.9
  classes: 4
  label_smoothing: 0.05
train:
  batch_size: 32
  max_micro_batch: 8
  length: 150
  optimizer: {name: adam, lr: 3e-3}
  schedule: {name: staircase, every: 100, factor: 0.2}
  clip_norm: 10
log: {every: 25}
validate: {every: 50, metric: accuracy, mode: max}
