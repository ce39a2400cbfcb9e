# The papers' small networks against ridge, on real scans of stimuli that training never showed. stores.py makes the stores.
data:
  actions-1: {title: "Actions, fold 1", store: stores/actions-1.h5}
  actions-2: {title: "Actions, fold 2", store: stores/actions-2.h5}
  actions-3: {title: "Actions, fold 3", store: stores/actions-3.h5}
  sherlock: {title: Sherlock, store: stores/sherlock.h5}
options: {model.renderer: none}
methods:
  ridge: {config: [ridge]}
  synmind-small: {config: [synmind-small], data: [actions-1, actions-2, actions-3]}
  mindshot-small: {title: "mindshot-small, without captions", config: [mindshot-small], options: {model.tasks.caption: null}}
metrics: [identification]
tables:
  networks:
    intervals: true
    scores: {rank_accuracy: Rank accuracy, top5_accuracy: Top-5}
figures: {}
