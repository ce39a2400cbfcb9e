# image-small with larger models. Stable Diffusion 1.4 generates from the caption and the decoded latent, on a GPU.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-mpnet-base-v2}
    prompt: {model: CompVis/stable-diffusion-v1-4}
    vae: {model: CompVis/stable-diffusion-v1-4, size: 512}
  tasks:
    evidence: {targets: [prompt, vae], meaning: text, dimensions: 256}
  renderer: {name: diffusion, target: prompt, conditioning: text, start: vae}
data:
  prefer: trials
  average_repeats: false
