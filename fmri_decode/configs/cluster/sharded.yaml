# After any method: the optimiser's state is divided among the devices, as the full synmind needs.
model:
  shard_optimizer: true
