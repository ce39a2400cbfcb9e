# After mindshot, Tables 4, 10 and 11: no LLM. Video is then generated from the fMRI tokens of the noise task.
role: variant
model: {tasks: {caption: null}}
