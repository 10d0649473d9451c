system: lsf
jobs: 8
cores: 16
memory: 24GB
walltime: 04:00:00
