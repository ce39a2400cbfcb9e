# MindShot at the paper's size, on flat maps. For a GPU.
role: method
model:
  # Set `weights` to GLFA's pretrained-fmri-encoder.pth, which the paper starts from, or to `random`.
  encoder: {name: glfa, n_scans: null, mapper_hidden: 257, checkpointing: true, weights: required}
  targets:
    text: {name: open_clip_text, model: laion/CLIP-ViT-H-14-laion2B-s32B-b79K}
    image: {name: open_clip_image, model: laion/CLIP-ViT-H-14-laion2B-s32B-b79K}
    video_latent: {model: ali-vilab/text-to-video-ms-1.7b}
  tasks:
    boundary: {segmenter: {name: bilstm, hidden: 256, layers: 2}, threshold: 0.5}
    caption: {model: Qwen/Qwen3-0.6B, n_tokens: null}
    align: {targets: [text, image], head: tokens}
    noise: {model: ali-vilab/text-to-video-ms-1.7b}
  undivided: true
  renderer: {name: video, conditioning: auto, steps: 30, guidance: 6, width: 576, height: 320}
  weighting: learned
  learning_rate: 0.0001
  schedule: constant
  weight_decay: 0.0
  warmup: 0.0
data:
  window: 5
  synthesis: {decoys: 0}
  batch_size: 12
  max_val_shots: 256
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
