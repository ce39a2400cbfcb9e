# After mindshot, for video with neither captions nor noise prediction: shots are aligned to the generator's text tokens.
role: variant
model:
  targets:
    text: {name: prompt, model: ali-vilab/text-to-video-ms-1.7b}
  renderer: {conditioning: fmri, tokens: text}
