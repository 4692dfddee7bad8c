# ringleader run examples/regression.yaml paths.data=FOLDER -n 2
task: regression.py:Regression
params: {width: 32}
train:
  batch_size: 64
  length: 20 epochs
  optimizer: {name: adam, lr: 1e-2}
