# Our recipe for trials, on a laptop: ridge as evidence, a prior from the training pictures, and a confidence for each.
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
  prefer: trials
  average_repeats: false
