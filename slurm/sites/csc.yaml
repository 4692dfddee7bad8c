description: CSC Puhti, four V100s to a node; the variants are Mahti and Roihu.
notes:
  - This profile follows CSC's user guide and has not been run at the site; check its module versions.
needs_account: true
partition: gpu
node: {gpus: 4, cores_per_gpu: 10, memory: 320G}
gpus: {type: v100}
setup:
  - load: tensorflow
python: python3 # the module's wrapper around Apptainer
launcher: {pmi: null}

variants:
  puhti: {}
  puhti-nvme:
    gpus: {extras: ["nvme:100"]}
  mahti: &mahti
    partition: gpumedium
    node: {cores_per_gpu: 32, memory: null}
    gpus: {type: a100}
  mahti-small:
    <<: *mahti
    partition: gpusmall
    limits: {max_gpus: 2}
  roihu:
    partition: null
    node: {gpus: null, cores_per_gpu: 72, memory: null}
    gpus: {type: gh200}
    setup:
      - load: python-tensorflow/2.21
