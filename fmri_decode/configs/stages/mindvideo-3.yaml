# After mindvideo: tuning the generator on captions. The encoder is carried along unchanged.
role: variant
model:
  targets:
    prompt: {model: ali-vilab/text-to-video-ms-1.7b}
  tasks:
    noise: {prompt: prompt}
trainer: {max_steps: 800}
