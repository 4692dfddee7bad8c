# A small denoiser on the sample photographs: about a minute on two CPU cores.
name: denoise-small
description: CNN image restoration, on the sample photographs
task: denoise
params:
  samples: true
  crop: 32
  width: 16
  depth: 3
  kernel: 3
  per_channel: false
  init_std: null
  clip_loss: false
train:
  batch_size: 16
  length: 3000
  optimizer: {name: adam, lr: 5e-3}
  schedule: {name: cosine, warmup: 30, span: 3000}
log: {every: 250, pictures: 1000}
validate: {every: 1000, metric: psnr, mode: max}
# The model that was trained at 0.1 is tested at other levels too.
test: {splits: [test, test-0.05, test-0.2, test-0.5]}
