"""Keep Lightning from delaying the end of a job."""

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

from fmri_decode.distributed import failures


class EndTogether(Callback):
    """This reports an error before Lightning's teardown, which can wait for the GPU, and takes the stop signals back.

    Lightning's own handler of SIGTERM starts a collective that the other processes do not expect.
    """

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        failures.announce(exception)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:  # `RunCheckpoints` has them in training
            failures.exit_on_stop_signals()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        failures.exit_on_stop_signals()

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        failures.exit_on_stop_signals()
