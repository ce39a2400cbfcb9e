# After mindshot, Tables 2 and 11: one caption for a whole clip, in training as in decoding.
role: variant
model: {tasks: {boundary: null}, undivided: true}
