description: TACC Lonestar6, three A100s to a node; the variant frontera has four RTX 5000s.
notes:
  - This profile follows TACC's documentation and has not been run at the site; check its module versions.
partition: gpu-a100
time: 2 hours
node: {gpus: 3}
gpus: {request: none} # a job gets whole nodes
forbid: [--gres, --gpus-per-task, --export]
# The ranks run the environment that submits the job. A cuDNN module would outrank its `cuda` extra.
launcher:
  kind: command
  command: [ibrun, -np, $ranks]
# A job cannot submit another from a compute node.
continuation: {by: chain}

variants:
  lonestar6: {}
  frontera:
    partition: rtx
    node: {gpus: 4}
    forbid: [--gres, --gpus-per-task, --export, --mem]
