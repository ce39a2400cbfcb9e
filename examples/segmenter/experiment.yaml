# A new segmenter against MindShot's Bi-LSTM. docs/tutorial-idea.md explains this file.
plugins: [my_idea.py]
data:
  phantom: phantom.h5
options: # for all methods
  model.tasks.caption: null
  model.tasks.align.targets: [text]
  model.renderer: none
  data.samples_per_epoch: 2400
  trainer.max_epochs: 6
methods:
  bilstm: {title: Bi-LSTM, config: [mindshot-small]}
  conv:
    title: Convolution
    config: [mindshot-small]
    options: {model.tasks.boundary.segmenter: {name: conv}}
seeds: [0, 1, 2]
metrics: [shots]
tables:
  cuts:
    title: Finding the cuts between shots
    scores: {boundary_f1: F1, boundary_f1_exact: F1 at the very scan, segmentation_ari: ARI}
figures:
  cuts: {kind: examples, seconds: 120}
  training: {kind: curves, scores: [train/boundary/bce, val/boundary/f1]}
