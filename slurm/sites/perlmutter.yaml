description: NERSC Perlmutter, four A100s to a node.
notes:
  - This profile follows NERSC's own tests and has not been run at the site; check its module versions.
  - Tasks need TensorFlow 2.16 or later. If the module's is older, it can still run a command, and perlmutter:own uses your environment.
needs_account: true
constraint: gpu
node: {gpus: 4, cores_per_gpu: 32}
gpus: {request: per_node}
setup:
  - load: tensorflow
python: python3
launcher: {pmi: null, flags: [--unbuffered]}

variants:
  own: {setup: [], python: null}
  debug: {qos: debug}
  per-task:
    gpus: {request: per_task}
  shifter:
    directives:
      - --image=nersc/tensorflow:ngc-23.03-tf2-v0
      - --module=gpu,nccl-2.15
    setup: []
    container: {prefix: [shifter]}
    launcher: {pmi: pmi2}
