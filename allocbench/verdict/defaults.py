"""The verdict's usual limits. They are apart from the rule, so that `--help` needn't import it."""

MARGIN, LIMIT, SYSTEM_LIMIT = 0.05, 0.20, 0.50
