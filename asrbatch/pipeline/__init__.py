"""Plans a job, runs it on workers and finishes it. The only code that knows schedulers."""
