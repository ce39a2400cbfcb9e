"""This is the table of `decode-cli`'s commands.

The command NAME is the function ``main(arguments)`` of the module `fmri_decode.commands.NAME`, which is imported only
when that command is run.
"""

from collections.abc import Sequence

from fmri_decode.commands.common.dispatch import Command, run_command_line

COMMANDS = {
    "demo": Command("simulate subjects, train, decode and score, in minutes"),
    "run": Command(
        "import, fit, decode and score in one go: SOURCE --out DIR [--config PRESET] [--folds K]", in_every_process=True
    ),
    "experiment": Command("methods, data sets and seeds from one file, to tables and figures: FILE_OR_NAME --out DIR"),
    "prepare": Command("import data into a store"),
    "inspect": Command("show what a store holds"),
    "annotate": Command("caption a store's pictures with a vision-language model", in_every_process=True),
    "fit": Command(
        "train a model: --config PRESET_OR_FILE --data.store STORE --trainer.default_root_dir RUN",
        in_every_process=True,
    ),
    "adapt": Command(
        "add new subjects to a model: --ckpt_path CKPT --data.store STORE --trainer.default_root_dir RUN",
        in_every_process=True,
    ),
    "validate": Command("score a checkpoint's tasks on the validation split", in_every_process=True),
    "test": Command("score a checkpoint on the test split, writing nothing", in_every_process=True),
    "predict": Command("decode the test split: --ckpt_path CKPT --data.store STORE --out DIR", in_every_process=True),
    "render": Command(
        "draw predictions again without decoding; takes --config and --model.renderer as `predict` does",
        in_every_process=True,
    ),
    "evaluate": Command("score predictions: DIR/metrics.json and DIR/report.html"),
    "score": Command("score anyone's captions, pictures or videos; prints JSON"),
    "compare": Command("evaluated folders in one table, with paired tests"),
    "study": Command("a two-alternative human study of two methods' pictures"),
    "export": Command("write a model as safetensors, with a model card"),
    "fetch": Command("download the models that a --config needs, for nodes with no internet"),
    "doctor": Command(
        "check that a fit will run on this machine or in this job: --config PRESET_OR_FILE [--data.store STORE]",
        in_every_process=True,
    ),
    "modules": Command("list the plug-ins, presets and experiments, or show the options of one: [NAME]"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that ``argv`` names, and return its exit status. By default ``argv`` is the process's own."""
    return run_command_line(COMMANDS, argv)
