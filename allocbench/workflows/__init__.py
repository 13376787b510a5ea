"""Whole jobs, each of which joins the parts below it."""
