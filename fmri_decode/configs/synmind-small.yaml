# SynMind sized for a laptop CPU. It draws its pictures itself, with no generator.
role: method
model:
  encoder: {name: mlp, width: 512, depth: 0, scan_noise: 0.5}
  targets:
    meaning: {name: text, model: sentence-transformers/all-MiniLM-L6-v2}
    text: {model: sentence-transformers/all-MiniLM-L6-v2, output: tokens, n_tokens: 16}
    image: {model: facebook/dinov2-small, output: tokens, grid: 2}
    pixels: {size: 48}
  tasks:
    labels: {}
    # Whole sentences' embeddings identify better than their tokens do, as in MindEye2's branch for retrieval.
    align: {targets: [meaning], centred: true}
    semantic:
      target: text
      depth: 1
      temperature: 0.05
      centred: true
      prior: &prior {name: transformer, depth: 1, heads: 4, head_width: 32, ratio: 1, timesteps: 100, sampling_steps: 5, residual: true}
    visual:
      tokens: image
      latent: pixels
      features: image
      depth: 0
      prior: *prior
      output: regressed
      contrastive: true
      token_temperature: 0.05
      channels: []
      latent_loss: mse
      projector_width: 64
  optional: [labels, align, semantic]
  ridge_start: true
  renderer: {name: direct, target: pixels}
  weighting: fixed
  loss_weights: {labels/bce: 0.05, semantic/softclip: 0.1, semantic/prior: 0.5, visual/softclip: 0.1, visual/latent: 50, visual/features: 0.033}
  learning_rate: 0.002
  ridge_rate: 7.5
  weight_decay: 0.1
data:
  prefer: trials
  average_repeats: false
  batch_size: 32
  samples_per_epoch: 3200
  max_val_shots: 512
trainer:
  max_epochs: 4
  gradient_clip_val: 1.0
