# ringleader run examples/language_model.yaml -n 2
task: language_model.py:LanguageModel
train:
  batch_size: 32
  length: 15 epochs
  optimizer: {name: adamw, lr: 6e-3, weight_decay: 0.1}
  schedule: {name: cosine, warmup: 100, span: 15 epochs}
  clip_norm: 1.0
validate: {every: 1 epoch, metric: bits_per_byte}
log: {rate_of: tokens, pictures: 5 epochs}
