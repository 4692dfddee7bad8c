# Fine-tuning onto the numbers 10 to 99. Add init_from=RUN, where RUN trained `capsules`.
extends: capsules
name: capsules-numbers
description: CapsNet with a further routed layer for two-digit numbers
params: {new_classes: 90, numbers: true}
train: {length: 10 epochs}
test: {splits: [test]}
