# Is the sound in step with the video? The published network, with a batch for three GPUs.
#   ringleader submit audiovisual paths.data=FOLDER
name: audiovisual
description: Audio-visual alignment (Owens and Efros, 2018)
task: audiovisual
train:
  batch_size: 15
  max_micro_batch: 5
  length: 650000
  optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
  weight_decay: 1e-5
log: {pictures: 5000}
validate: {every: 5000, examples: 2000, metric: accuracy, mode: max}
