"""Read and check an experiment's file. docs/experiments.md describes its keys."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat

from fmri_decode import configs
from fmri_decode.configs.metrics import LIGHT_METRICS
from fmri_decode.errors import UserError, some_of
from fmri_decode.evaluation.tables.published import published_tables

MAX_CELLS = 10_000
SET_HERE = (
    *("data.store", "trainer.default_root_dir", "trainer.devices", "trainer.num_nodes"),
    *("ckpt_path", "out", "split", "seed_everything"),
)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Names = Annotated[list[str], BeforeValidator(_listed)]
Options = dict[str, Any]


class _Section(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _empty_as_defaults(cls, given: Any) -> Any:
        return {} if given is None else given


class Layer(_Section):
    """These are presets or files in order, and then single ``options`` by their dotted names."""

    config: Names = []
    options: Options = {}

    @pydantic.field_validator("options")
    @classmethod
    def _leaves_ours(cls, options: Options) -> Options:
        if taken := [name for name, _ in configs.flattened(options) if name in SET_HERE]:
            raise ValueError(f"the experiment sets {taken[0]} itself")
        if whole := [name for name in configs.SECTIONS if not isinstance(options.get(name, {}), dict)]:
            raise ValueError(f"{whole[0]} is a group of options. Name one of them, as in trainer.max_steps")
        return options


class Data(Layer):
    """This is a ``store`` with its settings. ``folds`` and ``fold_by`` are as for `run`."""

    store: str
    folds: Annotated[int, Field(ge=2)] | None = None
    fold_by: Literal["auto", "subject"] = "auto"
    title: str | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _path_as_store(cls, given: Any) -> Any:
        return {"store": given} if isinstance(given, str) else given


class Stage(Layer):
    """This is one fit of a method. From one that is ``per_subject`` on, each subject has a model of their own."""

    per_subject: bool = False


class Method(Layer):
    """This is a row of the tables: how it is fitted, how its fit is chosen, and how that decodes."""

    title: str | None = None
    data: Names | None = None
    stages: Annotated[list[Stage], Field(min_length=1)] = [Stage()]
    per_subject: bool = False
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    choose_by: str | None = None
    predict: Layer = Layer()
    slurm: Options = {}

    @pydantic.model_validator(mode="after")
    def _grid_is_chosen(self) -> Self:
        Layer._leaves_ours(self.grid)
        if bool(self.grid) != bool(self.choose_by):
            raise ValueError("`grid` and `choose_by`, the score that picks its winner, go together")
        return self


class TableChoice(_Section):
    """This chooses a table's rows and columns. ``scores`` may map each to its column's name."""

    title: str = ""
    data: Names | None = None
    methods: Names | None = None
    scores: Names | dict[str, str] | None = None
    against: str | dict[str, str] | None = None
    by_subject: bool = False
    intervals: bool = False
    published: Names = []


class FigureChoice(_Section):
    """This chooses what a figure shows. ``items`` is a number to draw at random, or their names."""

    kind: Literal["examples", "curves"] = "examples"
    data: str | None = None
    methods: Names | None = None
    items: Annotated[int, Field(ge=1, le=50)] | Annotated[list[str], Field(min_length=1, max_length=50)] | None = None
    subject: str | None = None
    seconds: PositiveFloat = 60
    scores: Names = []


class Experiment(_Section):
    """This is a whole file. Without ``tables`` or ``figures``, it gets one of each kind that applies."""

    data: Annotated[dict[str, Data], Field(min_length=1)]
    methods: Annotated[dict[str, Method], Field(min_length=1)]
    seeds: Annotated[list[NonNegativeInt], BeforeValidator(_listed), Field(min_length=1)] = [0]
    metrics: Annotated[list[str | Options], BeforeValidator(_listed), Field(min_length=1)] = list(LIGHT_METRICS)
    options: Options = {}
    plugins: Names = []
    slurm: Options = {}
    tables: dict[str, TableChoice] = {"main": TableChoice()}
    figures: dict[str, FigureChoice] | None = None

    def methods_on(self, data: str) -> list[str]:
        """Name the methods that run on a data set."""
        return [name for name, method in self.methods.items() if data in (method.data or [data])]

    @pydantic.model_validator(mode="after")
    def _names_are_known(self) -> Self:
        Layer._leaves_ours(self.options)
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("a seed is given twice")
        for name, method in self.methods.items():
            _check_known(f"methods.{name}.data", method.data, self.data)
        for name, table in self.tables.items():
            against = [*table.against, *table.against.values()] if isinstance(table.against, dict) else table.against
            _check_known(f"tables.{name}.data", table.data, self.data)
            _check_known(f"tables.{name}.methods", table.methods, self.methods)
            _check_known(f"tables.{name}.against", against, table.methods or self.methods)
            _check_known(f"tables.{name}.published", table.published, published_tables())
        for name, figure in (self.figures or {}).items():
            _check_known(f"figures.{name}.data", figure.data, self.data)
            _check_known(f"figures.{name}.methods", figure.methods, self.methods)
        for kind, named in (("data sets", self.data), ("methods", self.methods)):
            if len({section.title or name for name, section in named.items()}) < len(named):
                raise ValueError(f"two {kind} have one title")
        points = (math.prod(map(len, self.methods[m].grid.values())) for d in self.data for m in self.methods_on(d))
        if (n_cells := sum(points) * len(self.seeds)) > MAX_CELLS:
            raise ValueError(f"it has {n_cells:,} cells with its grids, and the limit is {MAX_CELLS:,}")
        return self


def read_experiment(name: str | Path) -> tuple[Experiment, Path]:
    """Read a file, or the shipped experiment of this name. Also give the folder that its paths are relative to."""
    path = Path(name).expanduser()
    home = path.resolve().parent
    if not path.is_file():
        if str(name) not in (shipped := configs.experiments()):
            raise UserError(f"{name}: no such file or experiment. Those that are shipped are {', '.join(shipped)}.")
        path, home = shipped[str(name)], Path.cwd()
    if path.stat().st_size > configs.MAX_BYTES:
        raise UserError(f"{path} is larger than the {configs.MAX_BYTES >> 20} MB that an experiment may be.")
    try:
        return Experiment.model_validate(configs.parse_yaml(path.read_bytes(), str(path))), home
    except pydantic.ValidationError as error:
        # A misspelt key is also a missing one, and is the better of the two to name.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = ".".join(str(key) for key in problem["loc"] if "[" not in str(key))
        cause = {"extra_forbidden": "there is no such key", "model_type": "this must map keys to values"}.get(
            problem["type"], problem["msg"].removeprefix("Value error, ")
        )
        raise UserError(": ".join(filter(None, [str(path), where, f"{cause}. See docs/experiments.md."]))) from error


def _check_known(key: str, given: str | list[str] | None, known: Any) -> None:
    if unknown := [name for name in _listed(given or []) if name not in known]:
        raise ValueError(f"{key} names {unknown[0]!r}, which is not among {some_of(list(known))}")
