"""Which of a trained model's parameters a step leaves without a gradient."""

import torch

from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.lightning_modules.starts import Restored


def parameters_that_cannot_learn(checkpoint, data):
    model = MultiTask(**checkpoint.config["model"])
    model.begin(Restored(checkpoint), data)
    data.load_targets(model.embedders(torch.device("cpu")), "fit")
    model.log_dict = model.log = lambda *_, **__: None
    model.training_step(next(iter(data.train_dataloader()))).backward()
    return [name for name, parameter in model.named_parameters() if parameter.grad is None or not parameter.grad.any()]
