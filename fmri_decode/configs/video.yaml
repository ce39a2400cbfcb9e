# video-small with a larger code and text model, and ModelScope's video from each caption. Rendering needs a GPU.
role: method
model:
  encoder: none
  targets:
    text: {model: sentence-transformers/all-mpnet-base-v2}
    image: {model: facebook/dinov2-small}
  tasks:
    evidence: {targets: [image], meaning: text, dimensions: 128}
  renderer: {name: video, conditioning: text, steps: 30, guidance: 6, width: 576, height: 320}
data:
  average_repeats: false
