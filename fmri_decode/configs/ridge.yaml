# The linear baseline, for runs and for trials.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-MiniLM-L6-v2}
    pixels: {size: 48}
  tasks:
    ridge: {targets: [text, pixels]}
  renderer: {name: direct, target: pixels}
data:
  average_repeats: false
