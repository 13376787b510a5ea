"""The verdict's usual limits. They are apart from the rule, so that `--help` needn't import it."""

MARGIN, LIMIT, SYSTEM_LIMIT = 0.05, 0.20, 0.50
DETAIL_LIMIT, CONTEXT_LIMIT = 1.0, 2.0
"""For metrics that are no headline. Real runs of one driver differed by up to 0.86 in those."""
