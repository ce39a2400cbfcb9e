"""An import logs what it saw of each run, so that `inspect --report` can show it."""

from dataclasses import dataclass, field


@dataclass
class RunLog:
    """A run's log describes it before it was cleaned. Scan i was taken at ``start_time + i * tr`` seconds.

    Attributes:
        mean_signal: The mean of each raw scan's voxels.
        displacement: Each scan's framewise displacement in millimetres, if the confounds give it.
        left_out: The numbers of the scans that were not used, by the reason.
        confounds: The names of the regressors that were removed.
        events: The onset and end in seconds, the name and the split of each event. One that is not stored has no split.
        movement: (n_scans, n_confounds) values of the confounds, by which a score gets a floor.
    """

    subject: str
    run: str
    file: str
    tr: float
    start_time: float
    mean_signal: list[float]
    displacement: list[float]
    left_out: dict[str, list[int]]
    confounds: list[str]
    events: list[tuple[float, float, str, str | None]] = field(default_factory=list)
    movement: list[list[float]] = field(default_factory=list)
