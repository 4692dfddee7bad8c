description: Jülich JUWELS Booster, four A100s to a node.
notes:
  - This profile follows its users' scripts and has not been run at the site; check its module versions.
needs_account: true
partition: booster
node: {gpus: 4, cores: 48}
gpus: {visible: all}
limits: {max_nodes: 256}
directives:
  - --threads-per-core=1
# The ranks run the Python environment that submits the job: make it with these modules loaded.
# No cuDNN is among them: it would outrank the `cuda` extra's, and be too old for TensorFlow.
setup:
  - purge: force
  - load: Stages/2025
  - load: [GCC, OpenMPI, Python]
launcher: {pmi: null, flags: [--cpu-bind=none]}
network: {interface: ib0, host_suffix: i}

variants:
  devel: {partition: develbooster}
  large:
    partition: largebooster
    limits: {min_nodes: 257, max_nodes: null}
