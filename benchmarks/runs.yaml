# Blocks and shots whose captions recur. stores.py makes the stores.
plugins: [ridge_hmm.py]
data:
  haxby: {title: Haxby, store: stores/haxby.h5, folds: 3}
  phantom: {title: Phantom runs, store: stores/phantom.h5}
  film: {title: Simulated film, store: stores/film.h5}
options: {model.renderer: none}
methods:
  ridge: {config: [ridge]}
  hmm:
    title: Ridge + HMM
    config: [ridge]
    options: {model.tasks.ridge: null, model.tasks.hmm: {}}
    grid: {predict.model.tasks.hmm.sharpness: [2, 5, 12]}
    choose_by: boundary_f1
  video-small: {config: [video-small]}
  # The language model takes nine tenths of the preset's time. captions.yaml has it.
  mindshot-small: {title: "mindshot-small, without captions", config: [mindshot-small], options: {model.tasks.caption: null}}
metrics: [identification, shots, captions]
tables:
  runs:
    scores: {rank_accuracy: Rank accuracy, caption_accuracy: Captions right, boundary_f1: Boundary F1, boundary_f1_exact: At the very scan}
figures: {}
