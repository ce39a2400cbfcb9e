# Our recipe for trials, on a laptop: ridge into several feature spaces, read as evidence for each output.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-MiniLM-L6-v2}
    clip_text: {name: open_clip_text, model: timm/vit_base_patch32_clip_224.openai}
    image: {model: facebook/dinov2-small, output: tokens, grid: 3, size: 168}
    layout: {name: image, model: facebook/dinov2-small, output: tokens, grid: 4, size: 168, layer: 4}
    clip_image: {name: open_clip_image, model: timm/vit_base_patch32_clip_224.openai}
    pixels: {size: 48}
  tasks:
    evidence:
      targets: [pixels]
      meaning: text
      spaces: [clip_text, image, layout, clip_image, pixels]
      dimensions: 64
  renderer: {name: auto, target: pixels}
data:
  prefer: trials
  average_repeats: false
