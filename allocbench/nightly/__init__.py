"""The unattended job: baselines, the fleet, Slurm and Prometheus."""
