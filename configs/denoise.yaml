# The published denoiser.
#   ringleader run denoise paths.data=IMAGENET
name: denoise
description: CNN image restoration (Koziarski's dnoise)
task: denoise
train:
  batch_size: 50
  length: 10 epochs
  optimizer: {name: sgd, lr: 1e-3, momentum: 0.9}
validate: {every: 5 epochs, examples: 50, metric: psnr, mode: max}
test: {examples: 50}
checkpoint: {every: 0.05 epochs}
