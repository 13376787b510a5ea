"""The suites, one file each. asv finds them here; the wheel has them as allocbench.benchmarks."""
