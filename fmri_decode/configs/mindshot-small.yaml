# MindShot on voxels, sized for a laptop CPU.
role: method
model:
  encoder: {name: mlp, width: 256, depth: 0, scan_noise: 0.5}
  targets:
    text: {model: sentence-transformers/all-MiniLM-L6-v2}
    image: {model: facebook/dinov2-small}
  tasks:
    boundary:
      # An LSTM that reads the vectors themselves, as the paper's does, learns an hour of film by heart.
      segmenter: {name: bilstm, hidden: 64, layers: 2, neighbours: 8, content: 4}
      trains_encoder: false
      threshold: 0.2
      peaks_only: true
    caption:
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      n_tokens: 4
      # Soft tokens at the input alone, as in the paper, need more captions than a CPU can read.
      every_layer: true
      hidden: 256
      tokens_per_step: 128
      steps_per_pass: 500
    align: {targets: [text, image], loss: infonce, temperature: 0.07, centred: true}
  ridge_start: true
  weighting: learned
  learning_rate: 0.003
  weight_decay: 0.1
  merge_repeats: true
data:
  window: 16
  synthesis: {share: 0.25, ratios: [[0, 5], [2, 3], [3, 2]], decoys: 0.5}
  average_repeats: false
  batch_size: 48
  samples_per_epoch: 4800
  max_val_shots: 128
trainer:
  max_epochs: 5
  gradient_clip_val: 1.0
