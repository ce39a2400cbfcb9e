"""`decode-cli modules` lists what a config can name."""

from fmri_decode import configs, registry
from fmri_decode.commands.common.parser import Parser


def main(arguments: list[str]) -> None:
    """List the plug-ins and the presets."""
    Parser(prog="decode-cli modules", description=main.__doc__).parse_args(arguments)

    for kind in registry.BUILT_IN:
        print(f"{kind}s")
        for name in registry.entries(kind):
            print(f"  {name:<26}{registry.summary(kind, name)}")
    print("presets")
    for name, path in configs.presets().items():
        first_line = path.read_text(encoding="utf-8").splitlines()[0]
        print(f"  {name:<26}{first_line.lstrip('# ')}")
    print(f"Slurm script\n  {configs.PRESETS / 'cluster' / 'job.sbatch'}")
