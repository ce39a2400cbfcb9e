# After mindshot, Tables 4 and 10: no contrastive loss.
model: {tasks: {align: null}}
