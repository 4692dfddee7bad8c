description: IDRIS Jean Zay, four V100s to a node; the variant h100 has four H100s.
notes:
  - This profile follows its users' documentation and has not been run at the site; check its module versions.
needs_account: true
account: ${account}@gpu
partition: gpu_p1
node: {gpus: 4, cores_per_gpu: 10}
directives:
  - --distribution=block:block
  - --hint=nomultithread
  - --exclusive
setup:
  - purge: plain
  - load: [cudnn, nccl, tensorflow-gpu]
environment:
  unset: [http_proxy, https_proxy, HTTP_PROXY, HTTPS_PROXY]
python: python3
launcher: {pmi: pmix}

variants:
  dev: {qos: qos_gpu-dev}
  h100: &h100
    account: ${account}@h100
    partition: null
    constraint: h100
    qos: qos_gpu_h100-t3
    node: {cores_per_gpu: 24}
    setup:
      - purge: plain
      - load: arch/h100
      - load: [cudnn, nccl, tensorflow-gpu]
  h100-dev:
    <<: *h100
    qos: qos_gpu_h100-dev
