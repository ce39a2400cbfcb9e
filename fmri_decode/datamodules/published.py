"""DataModules with the papers' settings for each published data set, which are the configs of the same names."""

from typing import Any, ClassVar

from fmri_decode.configs import merge, read_config
from fmri_decode.datamodules.augmentation import Augmentation
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.synthesis import Synthesis


class _Published(StoreDataModule):
    config: ClassVar[str]

    def __init__(self, store: str, **options: Any) -> None:
        options = merge(read_config(self.config)["data"], options)
        for name, group in (("synthesis", Synthesis), ("augmentation", Augmentation)):
            if isinstance(options.get(name), dict):
                options[name] = group(**options[name])
        super().__init__(store, **options)


class NsdDataModule(_Published):
    """Single training trials, and test repeats averaged."""

    config = "nsd"


class Cc2017DataModule(_Published):
    """Real clips, of the length that the store was prepared for, with repeats averaged."""

    config = "cc2017"


class Cc2017SynDataModule(_Published):
    """MindShot's CC2017-Syn."""

    config = "cc2017-syn"


class WebVidDataModule(_Published):
    """Real 4 s clips, with the test repeats averaged."""

    config = "webvid"


class WebVidSynDataModule(_Published):
    """MindShot's fMRI-WebVid-Syn."""

    config = "webvid-syn"
