system: pbs
jobs: 8
cores: 16
memory: 24GB
walltime: 04:00:00
job_extra_directives:
  - -V              # pass the environment on, with any S3 credentials
