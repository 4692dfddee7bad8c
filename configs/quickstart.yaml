# A small CNN on Fashion-MNIST: about two minutes on two CPU cores.
name: quickstart
description: A small CNN on Fashion-MNIST
task: classify
train:
  batch_size: 128
  length: 10 epochs
  optimizer: {name: adam, lr: 3e-3}
  schedule: {name: cosine, warmup: 100, span: 10 epochs}
validate: {every: 1 epoch, metric: accuracy, mode: max, batch_size: 500}
