# After mindshot, Table 10: no noise prediction.
role: variant
model: {tasks: {noise: null}}
