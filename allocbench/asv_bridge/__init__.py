"""What asv needs: its plugin, its records of a run, and its site."""
