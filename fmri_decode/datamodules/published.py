"""These DataModules have the papers' settings for each published data set. `--data.name` chooses one."""

from typing import Any, ClassVar

from fmri_decode.configs import merge, read_config
from fmri_decode.datamodules.augmentation import Augmentation
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.synthesis import Synthesis


class PublishedDataModule(StoreDataModule):
    """This DataModule takes its defaults from the `data` section of the preset that ``config`` names."""

    config: ClassVar[str]

    def __init__(self, store: str | None = None, **options: Any) -> None:
        options.update(merge(self.settings(), options))
        for name, group in (("synthesis", Synthesis), ("augmentation", Augmentation)):
            if name in options and isinstance(options[name], dict):
                options[name] = group(**options[name])
        super().__init__(store, **options)

    @classmethod
    def settings(cls) -> dict[str, Any]:
        """Give the data set's options. On the command line they replace those of a method's preset."""
        return read_config(cls.config)["data"]


class NsdDataModule(PublishedDataModule):
    """Serve NSD as single training trials, with the test repeats averaged."""

    config = "nsd"


class Cc2017DataModule(PublishedDataModule):
    """Serve CC2017's real clips, of the length that the store was prepared for, with repeats averaged."""

    config = "cc2017"


class Cc2017SynDataModule(PublishedDataModule):
    """Serve MindShot's CC2017-Syn, whose clips are spliced from several."""

    config = "cc2017-syn"


class WebVidDataModule(PublishedDataModule):
    """Serve fMRI-WebVid's real 4 s clips, with the test repeats averaged."""

    config = "webvid"


class WebVidSynDataModule(PublishedDataModule):
    """Serve MindShot's fMRI-WebVid-Syn, whose clips are spliced from several."""

    config = "webvid-syn"
