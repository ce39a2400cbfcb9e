"""`decode-cli modules` lists what a config can name, or describes one of those."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path

from fmri_decode import configs, registry
from fmri_decode.commands.common.parser import Parser
from fmri_decode.errors import UserError


def main(arguments: list[str]) -> None:
    """List the plug-ins, the presets and the experiments or, given a NAME, show its options."""
    parser = Parser(prog="decode-cli modules", description=main.__doc__)
    parser.add_argument("name", nargs="?", metavar="NAME")
    name = parser.parse_args(arguments).name
    files = {"preset": configs.presets(), "experiment": configs.experiments()}
    if name is None:
        print(*_listing(files), sep="\n")
        return
    found = [_described(kind, name) for kind in registry.BUILT_IN if name in registry.entries(kind)]
    found += [f"{kind} {name}\n{own[name].read_text(encoding='utf-8')}" for kind, own in files.items() if name in own]
    if not found:
        raise UserError(f"nothing is named {name!r}. `decode-cli modules` lists all names; a file's need --plugin.")
    print(*found, sep="\n\n")


def _listing(files: dict[str, dict[str, Path]]) -> Iterator[str]:
    for kind in registry.BUILT_IN:
        yield f"{kind}s"
        yield from (f"  {name:<26}{registry.summary(kind, name)}" for name in registry.entries(kind))
    for kind, paths in files.items():
        yield f"{kind}s"
        for name, path in paths.items():
            yield f"  {name:<26}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}"
    yield f"Slurm script\n  {configs.PRESETS / 'cluster' / 'job.sbatch'}"


def _described(kind: str, name: str) -> str:
    """Give a plug-in's docstring, and each option with its default."""
    plug_in, lines = registry.lookup(kind, name), []
    for key, parameter in registry.options_of(plug_in).items():
        default = "(required)" if parameter.default is parameter.empty else json.dumps(parameter.default, default=str)
        lines.append(f"    {key}: {default}")
    options = ["", "Defaults:", *lines] if lines else []
    return "\n".join([f"{kind} {name}", inspect.cleandoc(plug_in.__doc__ or ""), *options])
