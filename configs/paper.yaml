# HiDe-MK as published (Kassani, Lu, Le Guen and He, arXiv:2109.14719).
# It is here for comparison: it finds less than the default, and its FDR can exceed the target.
knockoffs:
  generator: residual
  groups: ld:0.75
  linkage: single
  draws: 1

train:
  recipe: paper
  members: 10
  learning_rate: 0.001
  batch_size: 1024
  min_epochs: 25
  epochs: 80
  folds: 5
  l1: [1e-5, 5e-5, 1e-4, 5e-4, 1e-3]
