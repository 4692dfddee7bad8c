# A small CapsNet on Fashion-MNIST: a minute or two on two CPU cores.
name: capsules-small
description: A small CapsNet with reconstruction on Fashion-MNIST
task: capsules
params:
  channels: 32
  kernel: 5
  strides: [2, 2]
  primary: 8
  capsule_size: 8
  stddev: 0.1
  decoder: [64, 128]
train:
  batch_size: 128
  length: 5 epochs
  optimizer: {name: adam, lr: 5e-3, epsilon: 1e-8}
  schedule: {name: cosine, warmup: 50, span: 5 epochs}
validate: {every: 1 epoch, metric: accuracy, mode: max, batch_size: 250}
test: {splits: [test, overlaid]}
