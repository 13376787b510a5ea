"""Run files, their summaries, and the plugin that shows them to asv as a history."""
