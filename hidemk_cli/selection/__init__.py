"""Filters that turn scores into discoveries at a target FDR."""
