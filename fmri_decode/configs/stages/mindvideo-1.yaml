# After mindvideo: masked pretraining.
role: variant
model:
  tasks:
    noise: null
    masked: {ratio: 0.75, width: 512}
  renderer: cards
  learning_rate: 0.00025
  schedule: cosine
  warmup: 0.08
  weight_decay: 0.05
data: {batch_size: 100}
trainer: {max_steps: -1, max_epochs: 500}
