"""Statistics, rankings and verdicts: pure functions of stored runs."""
