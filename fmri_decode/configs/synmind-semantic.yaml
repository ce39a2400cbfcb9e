# SynMind*: the paper's semantic branch alone, rendered by Stable Diffusion 1.4. For a GPU.
role: method
model:
  encoder: {name: mlp, width: 4096, depth: 0}
  targets:
    prompt: {model: CompVis/stable-diffusion-v1-4}
  tasks:
    labels: {}
    semantic:
      target: prompt
      depth: 3
      prior: {name: transformer, depth: 4, heads: 8, head_width: 64, timesteps: 1000, sampling_steps: 50}
  renderer: {name: diffusion, target: prompt, negative_prompt: "blurry, distorted, low quality"}
  weighting: fixed
  loss_weights: {labels/bce: 0.05, semantic/softclip: 0.1, semantic/mse: 1.0, semantic/prior: 0.5}
  learning_rate: 0.0001
  weight_decay: 0.0
  warmup: 0.033
data:
  prefer: trials
  # From `decode-cli annotate --method mimevis`. With null, the store's own captions are the target.
  captions: mimevis-75
  average_repeats: false
  batch_size: 48
  max_val_shots: 512
trainer:
  max_epochs: 30
  gradient_clip_val: 0.5
