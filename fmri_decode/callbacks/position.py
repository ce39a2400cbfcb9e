"""Work out where in its epochs a saved fit stands."""

from typing import Any

STAGES = ("ready", "started", "processed", "completed")


def settle(loop: dict[str, Any]) -> tuple[int, int]:
    """Rewrite Lightning's saved fit ``loop`` as if it had been saved between two batches.

    Its counters depend on the hook that saved them, and for some of those a resumed fit repeats or skips a batch
    or a validation. This package saves only when all that follows a batch is done. Returns the epoch, and how many of
    its batches are done.
    """
    batches, epochs = loop["epoch_loop.batch_progress"], loop["epoch_progress"]
    epoch = epochs["current"]["processed"]
    n_done, n_ever = batches["current"]["processed"], batches["total"]["processed"]
    if batches["is_last_batch"] and batches["current"]["ready"] == n_done:
        epoch, n_done = epoch + 1, 0
    batches.update(total=dict.fromkeys(STAGES, n_ever), current=dict.fromkeys(STAGES, n_done), is_last_batch=False)
    begun = epoch + bool(n_done)
    counts = dict(zip(STAGES, (begun, begun, epoch, epoch), strict=True))
    epochs.update(total=counts, current=dict(counts))
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation.update(total=dict.fromkeys(STAGES, 0), current=dict.fromkeys(STAGES, 0), is_last_batch=False)
    return epoch, n_done
