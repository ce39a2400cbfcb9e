# MindVideo's last stage, on one subject's voxels. For a GPU.
role: method
model:
  encoder: {name: mindvideo, n_scans: 2, next_scan: true, checkpointing: true, weights: null}
  targets:
    video_latent: {model: ali-vilab/text-to-video-ms-1.7b, n_frames: 6, width: 256, height: 256}
  tasks:
    noise: {model: ali-vilab/text-to-video-ms-1.7b, lora_rank: 16, lora_layers: [attn1, attn2]}
  undivided: true
  renderer: {name: video, conditioning: fmri, steps: 200, guidance: 12.5, width: 256, height: 256}
  weighting: fixed
  learning_rate: 0.00003
  schedule: constant
  weight_decay: 0.01
  warmup: 0.0
data:
  window: 5
  synthesis: {decoys: 0}
  batch_size: 12
  max_val_shots: 256
trainer:
  max_steps: 15000
  gradient_clip_val: 1.0
