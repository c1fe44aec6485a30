# The defaults. A config file needs only the keys that it changes, and a flag beats the file.
general:
  seed: 1
  threads: 0
  device: auto

knockoffs:
  generator: genotype
  copies: 5
  groups: ld
  linkage: average
  strict: false
  draws: auto
  maf: 0
  mac: 11
  geno: 0.1
  min_info: 0.3
  pcs: auto
  families: auto

train:
  method: hidemk
  recipe: default
  families: auto
  # The lasso
  penalty: 2
  # The posterior
  pair_variants: 2048
  merge_crowds: true
  # The hierarchy
  hierarchy: true
  screen: 6
  members: 10
  depth: 2
  kernel_size: 25
  channels: 8
  dense_units: 50
  activation: elu
  dropout: 0
  learning_rate: 0.02
  batch_size: 256
  epochs: 16
  min_epochs: 4
  folds: 5
  l1: [0.9]
  search: grid

select:
  fdr: 0.1
  guarantee: false
