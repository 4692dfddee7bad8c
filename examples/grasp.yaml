# ringleader run examples/grasp.yaml paths.data=FOLDER -n 2
# On a CPU, add: params.tower=small params.size=32 params.hidden=32 train.optimizer.lr=3e-3
task: grasp.py:Grasp
train:
  batch_size: 16
  length: 20 epochs
  optimizer: {name: adam, lr: 1e-4, epsilon: 1e-8}
  schedule: {name: multistep, at: [10 epochs], factor: 0.1}
validate: {metric: accuracy, mode: max}
