# A small PWC-Net on photographs under synthetic motion: a minute or two on two CPU cores.
name: flow-small
description: A small PWC-Net on photographs under synthetic motion
task: flow
params:
  channels: [8, 16, 24]
  finest_level: 1
  search_range: 2
  estimator: [32, 24, 16]
  context: []
  dense: false
  residual: false
  normalize: true
  level_weights: [0.32, 0.08, 0.02]
  dataset: photographs
  crop: [32, 32]
  augment: false
train:
  batch_size: 16
  length: 2 epochs
  optimizer: {name: adam, lr: 3e-3}
  schedule: {name: cyclic, period: 2 epochs, floor: 1e-4}
validate: {every: 0.5 epochs, metric: epe, batch_size: 100}
