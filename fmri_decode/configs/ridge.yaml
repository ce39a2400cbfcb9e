# The linear baseline, for runs and for trials.
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-MiniLM-L6-v2}
    image: {model: facebook/dinov2-small}
  tasks:
    ridge: {targets: [text, image]}
data:
  average_repeats: false
  # The solution is in closed form. One empty step leads to the validation and the checkpoint.
  samples_per_epoch: 1
trainer:
  max_epochs: 1
