"""Statistics, rankings, tables and exports of one run."""
