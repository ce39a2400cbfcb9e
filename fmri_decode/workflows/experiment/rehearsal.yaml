# What a rehearsal changes in each plug-in's options, by its kind and name. A value such as $bert names a stand-in.
encoder:
  mlp: {width: 16}
  glfa: {side: 32, patch: 8, width: 16, depth: 1, heads: 2, out_tokens: 12, out_width: 32, weights: null}
  mindvideo: {patch: 16, width: 16, depth: 1, heads: 2, out_tokens: 12, out_width: 32, weights: null}
segmenter:
  bilstm: {hidden: 8}
prior:
  transformer: {depth: 1, heads: 2, head_width: 4, sampling_steps: 2}
task:
  caption: {model: $qwen, hidden: 16}
  noise: {model: $video}
  masked: {width: 8, depth: 1, heads: 2}
  visual: {channels: [4, 4], projector_width: 8}
embedder:
  text: {model: $bert}
  image: {model: $dino, layer: null, size: null}
  open_clip_text: {model: $clip}
  open_clip_image: {model: $clip}
  prompt: {model: $sd}
  vae: {model: $sd, size: 16}
  video_latent: {model: $video, n_frames: 2, width: 16, height: 8}
renderer:
  diffusion: {steps: 2, strength: 1, samples: 1, unclip: $unclip, unclip_unet: $unclip_unet, unclip_vae: $unclip_vae}
  video: {model: $video, steps: 1, strength: 1, samples: 1, width: 16, height: 8, fps: 1, synthetic_fps: 1}
metric:
  frame_n_way: {model: $frames}
  video_n_way: {model: $clips}
  clip: {weights: $clip}
  alexnet: {weights: $alexnet}
  inception: {weights: $inception_v3}
  effnet: {weights: $efficientnet_b1}
  swav: {weights: $resnet50}
  # These need Java or a detector, and are left out.
  meteor: null
  spice: null
  objects: null
