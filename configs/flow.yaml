# The large PWC-Net on FlyingChairs. paths.data has data/ and FlyingChairs_train_val.txt.
name: flow
description: PWC-Net with dense and residual connections on FlyingChairs
task: flow
paths: {data: data/FlyingChairs_release}
train:
  batch_size: 8
  length: 1200000
  optimizer: {name: adam, lr: 1e-4, epsilon: 1e-8}
  schedule: {name: multistep, at: [400000, 600000, 800000, 1000000], factor: 0.5}
  weight_decay: 4e-4
log: {pictures: 50000}
validate: {every: 5000, metric: epe}
