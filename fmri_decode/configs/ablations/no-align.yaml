# After mindshot, Tables 4 and 10: no contrastive loss.
role: variant
model: {tasks: {align: null}}
