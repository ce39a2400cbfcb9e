# Data settings, to follow a method: MindShot's fMRI-WebVid-Syn, with five scans on 4 s.
role: data
data:
  clip: shots
  synthesis: {share: 1, ratios: [[0, 5], [2, 3], [3, 2]], seconds: 4, n_train: 20000, n_test: 1000}
  samples_per_epoch: null
