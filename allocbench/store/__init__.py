"""Run files, their summaries, the history, and the record of each night."""
