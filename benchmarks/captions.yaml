# People's captions, with simulated voxels. stores.py makes the store.
data:
  coco-sim: stores/coco-sim.h5
options: {model.renderer: none}
methods:
  ridge: {config: [ridge]}
  image-small: {config: [image-small]}
  chosen: {title: "image-small, with write: false", config: [image-small], options: {model.tasks.evidence.write: false}}
  shuffled: {title: image-small on shuffled scans, config: [image-small], predict: {options: {control: shuffled}}}
  mindshot-small: {config: [mindshot-small]}
  synmind-small: {config: [synmind-small], options: {model.tasks.visual: null}} # the store has no pictures
  mindshot-100: {title: "mindshot-small, 100 steps", config: [mindshot-small], options: {trainer.max_steps: 100}}
  synmind-100: {title: "synmind-small, 100 steps", config: [synmind-small], options: {model.tasks.visual: null, trainer.max_steps: 100}}
metrics: [identification, ngrams, chair]
tables:
  captions:
    intervals: true
    scores: {top1_accuracy: Top-1 among 500, rank_accuracy: Rank accuracy, cider: CIDEr, chair_i: CHAIR}
figures: {}
