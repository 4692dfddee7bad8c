# The published low-rate model. Medium: params.target_entropy=1.2.
# High: params.channels=64 params.target_entropy=1.0.
#   ringleader run compress paths.data=IMAGENET paths.test=KODAK
name: compress
description: Learned image compression (Mentzer et al., 2018)
task: compress
params: {codecs: [jpeg, webp]}
train:
  batch_size: 30
  length: 6 epochs
  optimizer: {name: adam, lr: 8e-5, epsilon: 1e-8}
  objectives:
    context:
      optimizer: {name: adam, lr: 1e-4, epsilon: 1e-8}
log: {pictures: 5000}
validate: {every: 5000, examples: 100}
test: {examples: 100}
