# ringleader run examples/contrastive.yaml -n 2
task: contrastive.py:Halves
paths: {data: /usr/share/datasets/fashion-mnist}  # Debian's package dataset-fashion-mnist
train:
  batch_size: 256
  length: 10 epochs
  optimizer: {name: adam, lr: 2e-3}
  schedule: {name: cosine, warmup: 50, span: 10 epochs}
validate: {every: 1 epoch, metric: recall_at_1, mode: max}
