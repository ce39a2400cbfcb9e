"""`decode-cli` under an environment of its own, which huggingface_hub reads once, at import.

A server started with that environment does the slow imports, and forks for each command.
"""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import traceback

PRELOADED = [
    "fmri_decode.commands.fit",
    "fmri_decode.commands.predict",
    "fmri_decode.commands.test",
    "fmri_decode.lightning_modules.evidence",
    "fmri_decode.pretrained.open_clip_embedders",
    "fmri_decode.renderers.diffusion",
    "fmri_decode.renderers.films",
    "torch.utils.tensorboard",
]


@contextlib.contextmanager
def commands_under(**environment):
    """Yield a function from a command's arguments to its exit status and all that it printed."""
    env = os.environ | {name: str(value) for name, value in environment.items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], env=env, **pipes) as server:

        def call(*arguments):
            print(json.dumps(list(map(str, arguments))), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield call


def serve():
    for module in PRELOADED:
        importlib.import_module(module)
    from fmri_decode.cli import main

    for line in sys.stdin:
        with tempfile.TemporaryFile() as log:
            if not (child := os.fork()):
                os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)
                try:
                    status = main(json.loads(line))
                except BaseException:
                    traceback.print_exc()
                    status = 2
                sys.stdout.flush()
                os._exit(status)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            log.seek(0)
            print(json.dumps([status, log.read().decode()]), flush=True)


if __name__ == "__main__":
    serve()
