# After mindshot, Tables 2 and 11: one caption for a whole clip.
role: variant
model: {tasks: {boundary: null}}
