# Stabilized HiDe-MK, the authors' later recipe: the 50 best (L1 weight, epoch) pairs, weighted by their loss.
# It is here for comparison: it finds less than the default, and its FDR can exceed the target.
knockoffs:
  generator: residual
  groups: ld:0.75
  linkage: single
  draws: 1

train:
  recipe: stabilized
  members: 50
  dropout: 0.1
  learning_rate: 0.001
  batch_size: 1024
  min_epochs: 1
  epochs: 100
  folds: 5
  l1: [1.0e-05, 1.4e-05, 2.1e-05, 3.0e-05, 4.3e-05, 6.2e-05, 8.9e-05, 1.3e-04, 1.8e-04, 2.6e-04,
       3.8e-04, 5.5e-04, 7.8e-04, 1.1e-03, 1.6e-03, 2.3e-03, 3.4e-03, 4.8e-03, 7.0e-03, 1.0e-02]
