# After mindshot, Tables 2 and 11: one caption for a whole clip.
model: {tasks: {boundary: null}}
