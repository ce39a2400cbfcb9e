# Data settings, to follow a method: CC2017's real clips, with repeats averaged.
role: data
data:
  clip: store
  synthesis: {share: 0, seconds: null, n_train: null, n_test: null}
  average_repeats: true
  samples_per_epoch: null
