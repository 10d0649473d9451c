# asrbatch run CORPUS OUT --cluster cluster/slurm.yaml
system: slurm
jobs: 8             # kept in the queue; a lost job is replaced
cores: 16           # of each job, and as many worker processes
memory: 24GB        # of each job
walltime: 04:00:00
# queue: cpu
# account: speech
# interface: ib0    # the network between this host and the nodes
# job_extra_directives:
#   - --qos=low
# job_script_prologue:
#   - module load ffmpeg
