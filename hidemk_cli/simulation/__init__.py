"""Cohorts and traits whose causal variants are known."""
