# Action classification. The original's training settings are not published; these are a guess.
#   ringleader submit audiovisual-action paths.data=FOLDER init_from=ALIGNMENT_RUN
name: audiovisual-action
description: Action classification from video and sound (Owens and Efros, 2018)
task: audiovisual-action
params: {classes: 101, label_smoothing: 0.05, bn_momentum: 0.997}
train:
  batch_size: 15
  max_micro_batch: 5
  length: 30 epochs
  optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
  schedule: {name: staircase, every: 10 epochs, factor: 0.1}
  weight_decay: 1e-5
  clip_norm: 10
validate: {metric: accuracy, mode: max}
