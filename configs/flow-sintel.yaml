# Fine-tuning on Sintel with the robust loss. Add init_from=RUN, where RUN trained `flow`.
extends: flow
name: flow-sintel
description: PWC-Net fine-tuned on Sintel
params: {dataset: sintel, loss: robust, crop: [384, 768], workers: 2}
paths: {data: data/Sintel}
train:
  batch_size: 4
  length: 500000
  optimizer: {lr: 1e-5}
  schedule: {at: [200000, 300000, 400000]}
