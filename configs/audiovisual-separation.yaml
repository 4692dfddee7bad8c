# On-screen and off-screen sound. The published network, with a batch for three GPUs.
#   ringleader submit audiovisual-separation paths.data=FOLDER init_from=ALIGNMENT_RUN
# params.gan_weight=0.01 adds the discriminator, which the published runs did not use.
name: audiovisual-separation
description: Audio-visual source separation (Owens and Efros, 2018)
task: audiovisual-separation
train:
  batch_size: 18
  max_micro_batch: 6
  length: 160000
  optimizer: {name: adam, lr: 1e-4, epsilon: 1e-8}
  schedule: {name: staircase, every: 120000, factor: 0.1}
  weight_decay: 1e-5
  clip_norm: 10
log: {pictures: 5000}
validate: {every: 5000, examples: 2000, metric: sdr_gain, mode: max}
