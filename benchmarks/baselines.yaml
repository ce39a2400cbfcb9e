# Does the boundary predictor help GLFA and MindVideo? Narrow versions of both learn their contrastive stage on
# synthetic clips of two shots. stores.py makes the store.
data:
  phantom: stores/long-phantom.h5
options:
  model.targets: {text: {name: text}, image: null}
  model.tasks.align: {targets: [text], dropout: 0.0}
  model.learning_rate: 0.002
  model.schedule: cosine
  model.warmup: 0.05
  model.renderer: none
  data.clip: 5
  data.synthesis: {share: 1, n_test: 300}
  data.batch_size: 32
  data.samples_per_epoch: 6400
  trainer.max_steps: 600
methods:
  glfa:
    config: [glfa, stages/glfa-1]
    options:
      model.encoder: &glfa
        {<<: &narrow {width: 64, depth: 1, heads: 2, out_tokens: 16, out_width: 64, checkpointing: false, dropout: 0.1},
         side: 32, patch: 8, lay_out_voxels: true, weights: random}
  glfa-sbp:
    config: [glfa-sbp, stages/glfa-1]
    options: {model.encoder: *glfa, model.tasks.boundary.segmenter.hidden: 64}
  mindvideo:
    config: [mindvideo, stages/mindvideo-2]
    options: {model.encoder: &mindvideo {<<: *narrow, patch: 64}}
  mindvideo-sbp:
    config: [mindvideo-sbp, stages/mindvideo-2]
    options: {model.encoder: *mindvideo, model.tasks.boundary.segmenter.hidden: 64}
seeds: [0, 1, 2]
metrics: [identification, shots]
tables:
  predictor:
    against: {glfa-sbp: glfa, mindvideo-sbp: mindvideo}
    scores: {rank_accuracy: Rank accuracy, segmentation_ari: ARI}
figures: {}
