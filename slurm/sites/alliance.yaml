description: The clusters of the Digital Research Alliance of Canada.
notes:
  - This profile follows a copy of the Alliance's wiki and has not been run at the site; check its module versions.
  - Each job builds its environment on every node, from the site's wheels and those in ./wheels.
setup:
  - load: [StdEnv, python/3.11, cuda, mpi4py]
environment:
  set:
    NCCL_BLOCKING_WAIT: 1
    XLA_FLAGS: --xla_gpu_cuda_data_dir=$CUDA_HOME
node: {gpus: 2, memory: 8G}
hooks:
  node:
    - virtualenv --no-download "$SLURM_TMPDIR/env"
    - '"$SLURM_TMPDIR/env/bin/pip" install --no-index --find-links wheels ringleader horovod'
python: $SLURM_TMPDIR/env/bin/python
launcher: {pmi: null}
