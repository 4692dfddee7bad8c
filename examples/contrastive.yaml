# ringleader run examples/contrastive.yaml -n 2
task: contrastive.py:SimClr
paths: {data: /usr/share/datasets/fashion-mnist}  # Debian's package dataset-fashion-mnist
train:
  batch_size: 256
  length: 5 epochs
  optimizer: {name: adam, lr: 3e-3}
  schedule: {name: cosine, warmup: 50, span: 5 epochs}
validate: {every: 1 epoch, metric: probe_accuracy, mode: max}
