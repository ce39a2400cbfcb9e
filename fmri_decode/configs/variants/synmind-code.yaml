# After synmind: the losses and the optimiser of the authors' code, where those differ from the paper.
role: variant
model:
  tasks:
    semantic: {mixco: 0}
    visual: {mixco: 0, contrastive: true, prior: {causal: false}}
  loss_weights:
    labels/bce: 0
    semantic/softclip: 1
    semantic/mse: 0
    semantic/prior: 30
    visual/softclip: 1
    visual/prior: 30
    visual/latent: 0.5
    visual/features: 0.05
  weight_decay: 0.01
