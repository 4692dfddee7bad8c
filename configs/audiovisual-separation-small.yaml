# Separates two mixed synthetic clips, with a discriminator as a second objective.
# To start from a trained backbone, add init_from=RUN of audiovisual-small.
name: audiovisual-separation-small
description: Audio-visual source separation on synthetic clips
task: audiovisual-separation
params:
  synthetic: 8192
  frames: 16
  size: 16
  fps: 16
  sample_rate: 4096
  width: 8
  shallow: true
  bn_momentum: 0.9
  window: 128
  hop: 64
  levels: 5
  gan_weight: 0.01
train:
  batch_size: 16
  max_micro_batch: 8
  length: 1000
  optimizer: {name: adam, lr: 3e-3}
  schedule: {name: staircase, every: 800, factor: 0.2}
  clip_norm: 10
  objectives:
    discriminator: {optimizer: {name: adam, lr: 2e-4, beta_1: 0.5}}
log: {every: 50, pictures: 200}
validate: {every: 200, metric: sdr_gain, mode: max}
