# Our recipe for runs, on a laptop: ridge as evidence, whole-run segmentation, and a confidence for each shot.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-MiniLM-L6-v2}
    pixels: {size: 48}
  tasks:
    evidence: {targets: [pixels], meaning: text, dimensions: 64}
  renderer: {name: direct, target: pixels}
data:
  average_repeats: false
