description: LUMI-G, eight AMD GPUs to a node.
notes:
  - This profile follows LUMI's user guide and examples and has not been run at the site; check its module versions.
  - AMD GPUs need the site's own Horovod and TensorFlow; `ringleader setup` builds for NVIDIA only.
needs_account: true
partition: standard-g
node: {gpus: 8, cores: 56}
gpus: {request: per_node, variable: ROCR_VISIBLE_DEVICES}
login_shell: true
setup:
  - use: /appl/local/csc/modulefiles/
  - load: tensorflow
environment:
  set:
    CXI_FORK_SAFE: 1
    CXI_FORK_SAFE_HP: 1
    FI_CXI_DISABLE_CQ_HUGETLB: 1
    MIOPEN_USER_DB_PATH: /tmp/${USER}-miopen-cache-${SLURM_JOB_ID}
    MIOPEN_CUSTOM_CACHE_DIR: ${MIOPEN_USER_DB_PATH}
    NCCL_SOCKET_IFNAME: hsn
python: python3
launcher: {pmi: null}

variants:
  # Whole nodes only: each rank runs on the cores nearest to its GPU.
  native:
    gpus: {visible: one}
    omit: [--cpus-per-task]
    environment:
      set: {MPICH_GPU_SUPPORT_ENABLED: 1}
    launcher:
      flags: ["--cpu-bind=map_cpu:49,57,17,25,1,9,33,41"]
  # Export IMAGE, and VENV as the image sees it, before submitting. srun may not suit its MPI.
  container:
    setup:
      - load: [LUMI/22.08, partition/G]
      - load: [singularity-bindings, aws-ofi-rccl, OpenMPI]
    environment:
      prepend: {SINGULARITYENV_LD_LIBRARY_PATH: /opt/ompi/lib}
    launcher: {kind: mpirun}
    container:
      prefix: [singularity, exec, -B, $PWD, -B, $run, --pwd, $PWD, $IMAGE]
      setup:
        - activate: $VENV
