# After mindvideo: contrastive training of the encoder.
role: variant
model:
  encoder: {dropout: 0.6, voxel_dropout: 0.2}
  targets:
    text: {name: open_clip_text, model: laion/CLIP-ViT-H-14-laion2B-s32B-b79K}
    image: {name: open_clip_image, model: laion/CLIP-ViT-H-14-laion2B-s32B-b79K}
  tasks:
    noise: null
    align: {targets: [text, image], head: tokens, learn_temperature: true}
  renderer: gallery
  learning_rate: 0.00002
data: {batch_size: 20}
trainer: {max_steps: 10000}
