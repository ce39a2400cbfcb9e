# SynMind at the paper's size: MindEye2's unCLIP picture, refined by Stable Diffusion 1.4. For a large GPU.
role: method
model:
  encoder: {name: mlp, width: 4096, depth: 0}
  targets:
    prompt: {model: CompVis/stable-diffusion-v1-4}
    vae: {model: CompVis/stable-diffusion-v1-4, size: 512}
    bigg: {name: open_clip_image, model: laion/CLIP-ViT-bigG-14-laion2B-39B-b160k, output: tokens, mindeye2: true}
    convnext: {name: open_clip_image, model: laion/CLIP-convnext_xxlarge-laion2B-s34B-b82K-augreg, output: tokens, grid: 7}
  tasks:
    labels: {}
    semantic:
      target: prompt
      depth: 3
      prior: {name: transformer, depth: 4, heads: 8, head_width: 64, timesteps: 1000, sampling_steps: 50}
    visual:
      tokens: bigg
      latent: vae
      features: convnext
      depth: 8
      prior:
        name: transformer
        depth: 6
        heads: 32
        head_width: 52
        causal: true
        positions: true
        dropout: 0.2
        timesteps: 100
        sampling_steps: 20
  renderer: {name: diffusion, target: prompt, start: bigg, negative_prompt: "blurry, distorted, low quality"}
  weighting: fixed
  loss_weights:
    labels/bce: 0.05
    semantic/softclip: 0.1
    semantic/mse: 1.0
    semantic/prior: 0.5
    visual/prior: 1.0
    # The paper's 0.33 for VisionAssist, within which the feature map counts a tenth, as in MindEye2.
    visual/latent: 0.33
    visual/features: 0.033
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
