"""The machine: its GPUs and drivers, the lock, probes, and the fork servers of workers."""
