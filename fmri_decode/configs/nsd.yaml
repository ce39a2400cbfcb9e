# Data settings, to follow a method: NSD with single training trials, as in SynMind.
role: data
data:
  prefer: trials
  average_repeats: false
  samples_per_epoch: null
