# A small codec on the sample photographs: about two minutes on two CPU cores.
name: compress-small
description: Learned image compression, on the sample photographs
task: compress
params:
  samples: true
  channels: 16
  target_entropy: 1.4
  distortion: mse
  width: 32
  groups: 1
  units: 1
  context_width: 8
  crop: 64
  codecs: [webp]  # JPEG cannot go as low as this model's rate
train:
  batch_size: 16
  length: 1500
  optimizer: {name: adam, lr: 5e-3}
  schedule: {name: cosine, warmup: 30, span: 1500}
log: {pictures: 500}
validate: {every: 500}
