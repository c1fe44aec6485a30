"""Filters, missing calls, sex, ancestry and relatives: done once, for every layer and draw."""
