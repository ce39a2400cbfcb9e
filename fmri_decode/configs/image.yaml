# image-small with larger models. Stable Diffusion 1.4 generates from the caption and a first picture, on a GPU.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-mpnet-base-v2}
    clip_text: {name: open_clip_text, model: timm/vit_base_patch32_clip_224.openai}
    image: {model: facebook/dinov2-small, output: tokens, grid: 3, size: 168}
    layout: {name: image, model: facebook/dinov2-small, output: tokens, grid: 4, size: 168, layer: 4}
    clip_image: {name: open_clip_image, model: timm/vit_base_patch32_clip_224.openai}
    prompt: {model: CompVis/stable-diffusion-v1-4}
    vae: {model: CompVis/stable-diffusion-v1-4, size: 512}
  tasks:
    evidence:
      targets: [prompt, vae]
      meaning: text
      spaces: [clip_text, image, layout, clip_image, vae]
      dimensions: 256
  renderer: {name: diffusion, target: prompt, conditioning: text, start: vae, retrieve: true, samples: 4}
data:
  prefer: trials
  average_repeats: false
