# Pictures that can be drawn. stores.py makes the stores.
data:
  miyawaki: {title: Miyawaki, store: stores/miyawaki.h5}
  phantom: {title: Phantom trials, store: stores/phantom.h5, options: {data.prefer: trials}}
methods:
  ridge: {config: [ridge]}
  image-small: {config: [image-small]}
  synmind-small: {config: [synmind-small]}
metrics: [identification, captions, {name: pixels, mindeye2: false}]
tables:
  trials:
    scores: {rank_accuracy: Rank accuracy, caption_accuracy: Captions right, pixcorr: Pixel correlation}
