# After glfa: contrastive training of the encoder, with no alignment layer.
role: variant
model:
  encoder: {alignment_kernel: null, dropout: 0.6}
  targets:
    text: {name: open_clip_text, model: laion/CLIP-ViT-H-14-laion2B-s32B-b79K}
    image: {name: open_clip_image, model: laion/CLIP-ViT-H-14-laion2B-s32B-b79K}
  tasks:
    noise: null
    functional: null
    align: {targets: [text, image], head: tokens, dropout: 0.6, learn_temperature: true}
  renderer: gallery
  loss_weights: null
  learning_rate: 0.00002
data:
  batch_size: 24
  # GLFA also replaces a word by a synonym. For that, name the folder of WordNet's database.
  augmentation: {views: 16, wordnet: null}
trainer: {max_steps: 12000}
