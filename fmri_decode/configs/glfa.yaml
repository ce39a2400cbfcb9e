# GLFA's last stage, on flat maps. For a GPU.
role: method
model:
  encoder: {name: glfa, n_scans: 5, alignment_kernel: 13, checkpointing: true, weights: required}
  targets:
    video_latent: {model: cerspense/zeroscope_v2_576w, n_frames: 12}
  tasks:
    noise: {model: cerspense/zeroscope_v2_576w, lora_rank: 16, lora_layers: [attn1, attn2, temp_conv]}
    functional: {}
  undivided: true
  renderer: {name: video, conditioning: fmri, sampler: dpm, steps: 30, guidance: 6, width: 576, height: 320}
  weighting: fixed
  loss_weights: {functional/drift: 0.5, functional/subjects: 1.0}
  learning_rate: 0.0001
  schedule: constant
  weight_decay: 0.01
  warmup: 0.0
data:
  window: 5
  synthesis: {decoys: 0}
  same_clips: true
  batch_size: 12
  max_val_shots: 256
trainer:
  max_steps: 30000
  gradient_clip_val: 1.0
