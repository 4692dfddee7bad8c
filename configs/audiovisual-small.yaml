# Is the sound in step with the video? A small network on synthetic clips, for two CPU cores.
name: audiovisual-small
description: Audio-visual alignment on synthetic clips
task: audiovisual
params:
  synthetic: 8192
  frames: 32
  size: 16
  fps: 16
  sample_rate: 4096
  width: 8
  shallow: true
  bn_momentum: 0.9
  min_shift: 16
train:
  batch_size: 32
  length: 400
  optimizer: {name: adam, lr: 3e-3}
  schedule: {name: staircase, every: 300, factor: 0.2}
  clip_norm: 10
log: {every: 50, pictures: 100}
validate: {every: 100, metric: accuracy, mode: max}
