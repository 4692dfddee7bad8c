# CapsNet at its published size, on MNIST. paths.data is the folder with the four IDX files.
name: capsules
description: CapsNet with reconstruction on MNIST
task: capsules
paths: {data: data/mnist}
train:
  batch_size: 512
  length: 20 epochs
  optimizer: {name: adam, lr: 1e-3, epsilon: 1e-8}
validate: {every: 1 epoch, metric: accuracy, mode: max}
test: {splits: [test, overlaid, tiled]}
