"""The default model: one posterior over the effects of the whole genome, sampled a region at a time."""
