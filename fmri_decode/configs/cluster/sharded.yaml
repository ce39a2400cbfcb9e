# After any method: weights, gradients and the optimiser's state are divided among the devices, with FSDP2.
role: variant
model:
  shard_optimizer: true
