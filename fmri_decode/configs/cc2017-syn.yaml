# Data settings, to follow a method: MindShot's CC2017-Syn, with four scans on 6 s.
role: data
data:
  clip: store
  synthesis: {share: 1, ratios: [[0, 4], [1, 3], [2, 2], [3, 1]], seconds: 6, n_train: 20000, n_test: 1000}
  average_repeats: true
  samples_per_epoch: null
