system: sge
jobs: 8
cores: 16
memory: 24GB
walltime: 04:00:00
# Each SGE site has its own names for cores and memory, so ask for them here too.
job_extra_directives:
  - -pe smp 16
  - -l mem_free=24G
  - -S /bin/bash
  - -V              # pass the environment on, with any S3 credentials
