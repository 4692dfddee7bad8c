# Large-batch training. The rate follows train.batch_size.
#   ringleader submit resnet50-imagenet paths.data=IMAGENET --nodes 8
name: resnet50-imagenet
description: ResNet-50 on ImageNet at batch 8,192
task: classify
params: {dataset: images, backbone: ResNet50, classes: 1000, dropout: 0}
train:
  batch_size: 8192
  max_micro_batch: 256
  length: 90 epochs
  optimizer: {name: sgd, lr: 0.1, momentum: 0.9, nesterov: true}
  schedule:
    name: multistep
    at: [30 epochs, 60 epochs, 80 epochs]
    factor: 0.1
    warmup: 5 epochs
    reference_batch_size: 256
  weight_decay: 1e-4
  precision: mixed_float16
log: {every: 20}
validate: {every: 1 epoch, metric: accuracy, mode: max}
# ImageNet's test images have no public labels.
test: {splits: []}
