# After mindshot, Table 10: no noise prediction.
model: {tasks: {noise: null}}
