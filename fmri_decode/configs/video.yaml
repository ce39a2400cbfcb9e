# video-small with a larger code and text model, and ModelScope's video from a caption and a picture, on a GPU.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-mpnet-base-v2}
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
      dimensions: 128
  renderer: {name: video, conditioning: text, steps: 30, guidance: 6, width: 576, height: 320, start: pixels, samples: 2}
data:
  average_repeats: false
