"""Scenarios with a known truth, and the error rates of selectors on them."""
