# After mindshot, Tables 4, 10 and 11: no LLM. Shots are aligned to the generator's text tokens, and rendered from those.
role: variant
model:
  targets:
    text: {name: prompt, model: ali-vilab/text-to-video-ms-1.7b}
  tasks: {caption: null}
  renderer: {conditioning: fmri, tokens: text}
