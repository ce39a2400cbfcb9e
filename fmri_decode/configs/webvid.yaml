# Data settings, to follow a method: fMRI-WebVid's real 4 s clips.
role: data
data:
  clip: shots
  synthesis: {share: 0, seconds: null, n_train: null, n_test: null}
  samples_per_epoch: null
