"""Pass, fail or inconclusive: which runs count, what changed, and the text that says so."""
