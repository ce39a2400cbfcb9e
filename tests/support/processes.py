"""`decode-cli` in processes of its own, forked from one that has done the slow imports."""

import functools
import importlib
import inspect
import itertools
import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch
from torch.distributed.tensor import DTensor

ENGINES = {"ddp": [], "fsdp": ["cluster/sharded"]}
"""The configs that choose each way of training on several devices."""
CLIPPING = "fmri_decode.lightning_modules.multitask:MultiTask.configure_gradient_clipping"
"""Where the gradients of all processes have been averaged."""
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "fmri_decode.commands.fit",
        "fmri_decode.commands.predict",
        "fmri_decode.commands.test",
        "fmri_decode.lightning_modules.caption",
        "fmri_decode.lightning_modules.noise",
        "fmri_decode.renderers.diffusion",
        "fmri_decode.renderers.gallery",
        "fmri_decode.pretrained.open_clip_embedders",
        "transformers.models.llama.modeling_llama",
        "peft",
        "torch.utils.tensorboard",
    ]
)


def run(arguments, *hooks, ranks=1, env=None):
    """Each process's exit status, and all that they printed. ``hooks`` are called first in each."""
    return finish(start(arguments, *hooks, ranks=ranks, env=env))


def succeed(arguments, *hooks, **options):
    statuses, printed = run(arguments, *hooks, **options)
    assert not any(statuses), printed
    return printed


def start(arguments, *hooks, ranks=1, env=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"TORCHELASTIC_RUN_ID": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GROUP_RANK": 0}
    job |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    log = tempfile.NamedTemporaryFile()  # noqa: SIM115 - `finish` closes it
    processes = []
    for rank in range(ranks):
        own = (env or {}) | (job | {"RANK": rank, "LOCAL_RANK": rank} if ranks > 1 else {})
        processes.append(CONTEXT.Process(target=_main, args=(list(map(str, arguments)), hooks, own, log.name)))
        processes[-1].start()
    return processes, log


def finish(started):
    processes, log = started
    for process in processes:
        process.join(180)
        process.kill()
    with log:
        return [
            process.exitcode if process.exitcode is not None else "hung" for process in processes
        ], log.read().decode()


def _main(arguments, hooks, env, log):
    from fmri_decode.cli import main

    os.environ.update({name: str(value) for name, value in env.items()})
    multiprocessing.set_start_method("fork", force=True)
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1), os.dup2(file.fileno(), 2)
    for hook in hooks:
        hook()
    sys.exit(main(arguments))


def _wrap(target, before):
    """``target`` is "module:name" or "module:Class.name"."""
    module, _, path = target.partition(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(module))
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args, **kwargs):
        before(*args)
        return original(*args, **kwargs)

    wrapped.__signature__ = inspect.signature(original)  # by which Lightning decides what to pass
    setattr(owner, name, wrapped)


def _signal_group(number):
    """From another process, as a scheduler does: workers obey their own parent."""
    if not (child := os.fork()):
        os.kill(0, number)
        os._exit(0)
    os.waitpid(child, 0)


def _signal_at(target, call, number, rank, group):
    calls = itertools.count(1)
    assert not group or os.getpgid(0) == os.getpid()
    if int(os.environ.get("RANK", 0)) == rank:
        _wrap(
            target,
            lambda *_: next(calls) == call and (_signal_group(number) if group else os.kill(os.getpid(), number)),
        )


def signal_at(target, call, number=signal.SIGKILL, rank=0, group=False):
    """A hook by which a process signals itself, or the group that it leads, at that ``call`` of ``target``."""
    return functools.partial(_signal_at, target, call, number, rank, group)


def _stuck_at(target, rank):
    def wait_as_nccl_does(*_):
        for number in (signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, signal.SIG_IGN)
        time.sleep(600)

    if int(os.environ["RANK"]) == rank:
        _wrap(target, wait_as_nccl_does)


def stuck_at(target, rank):
    """A hook by which a process waits at ``target`` and heeds no signal, as for a peer that NCCL has lost."""
    return functools.partial(_stuck_at, target, rank)


def _raise_at(target, rank):
    def fail(*_):
        # Stands in for the destruction of NCCL's process group, which an orderly exit would wait for.
        threading.Thread(target=time.sleep, args=[600]).start()
        raise MemoryError("out of memory")

    if int(os.environ["RANK"]) == rank:
        _wrap(target, fail)


def raise_at(target, rank):
    return functools.partial(_raise_at, target, rank)


def _kill_while_saving(call):
    save, calls = torch.save, itertools.count(1)

    def torn(content, file):
        save(content, file)
        if next(calls) == call:
            file.truncate(file.tell() // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    torch.save = torn


def kill_while_saving(call):
    return functools.partial(_kill_while_saving, call)


def full_disk(n_bytes):
    """A hook after which writes past ``n_bytes`` of any file fail, part-way, as on a full disk."""
    return functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (n_bytes, n_bytes))


def _record(target, path, extract):
    calls = itertools.count()
    _wrap(target, lambda *args: torch.save(extract(*args), Path(path, f"{os.environ.get('RANK', 0)}-{next(calls)}.pt")))


def record(target, path, extract):
    """A hook that saves ``extract`` of each call's arguments as RANK-CALL.pt."""
    Path(path).mkdir(parents=True, exist_ok=True)
    return functools.partial(_record, target, path, extract)


def gradients(model, *_):
    """Whole, if they are sharded."""
    found = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {name: grad.full_tensor() if isinstance(grad, DTensor) else grad for name, grad in found.items()}


def items(_, given):
    return len(given)


def no_dropout():
    def unchanged(x, *_, **__):
        return x

    torch.nn.functional.dropout = unchanged
    importlib.import_module("timm.layers.drop").drop_path = unchanged
