"""This module joins NSD's images to COCO's captions, and to the objects that NSD's crop leaves in view."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fmri_decode.errors import UserError, first_line, located
from fmri_decode.importers.datasets.nsd.download import Descriptions
from fmri_decode.io.progress import progress
from fmri_decode.io.table import read_table

ORIGIN = "cocodataset.org (annotations_trainval2017.zip; --coco names its folder)"


@dataclass(frozen=True, slots=True)
class StimulusInfo:
    """This says which COCO picture an NSD image was cut from.

    ``crop`` has the fractions that were removed from the top, bottom, left and right.
    """

    coco_id: int
    coco_split: str
    crop: tuple[float, ...]
    is_shared: bool


def read_stimulus_info(path: Path) -> dict[int, StimulusInfo]:
    """Read NSD's nsd_stim_info_merged.csv, by image id."""
    info = {}
    for row in read_table(path, ["nsdid", "cocoid", "cocosplit", "cropbox", "shared1000"], []):
        with located(row):
            crop = tuple(map(float, re.findall(r"\d+\.?\d*(?:e-?\d+)?", row["cropbox"])))
            shared = row["shared1000"].lower()
            if len(crop) != 4 or shared not in ("true", "false") or not re.fullmatch(r"\w+", row["cocosplit"]):
                raise UserError("this is not as NSD publishes it. Download the file again.")
            info[int(row.number("nsdid"))] = StimulusInfo(
                int(row.number("cocoid")), row["cocosplit"], crop, shared == "true"
            )
    return info


def coco_files(folder: Path, splits: Iterable[str]) -> list[Path]:
    """List COCO's files of captions and of objects for some of its splits."""
    return [folder / f"{kind}_{split}.json" for split in sorted(set(splits)) for kind in ("captions", "instances")]


def describe(folder: Path, info: dict[int, StimulusInfo], images: list[int]) -> Descriptions:
    """Read COCO's captions of NSD's ``images``, and the labels of the objects that remain in view."""
    if unknown := set(images) - info.keys():
        raise UserError(f"nsd_stim_info_merged.csv has no row for image {min(unknown)}. Download it again.")
    nsd_ids = {info[image].coco_id: image for image in images}
    captions: dict[int, list[str]] = {}
    labels: dict[int, set[str]] = {}
    names: dict[int, str] = {}
    for path in progress(coco_files(folder, (info[image].coco_split for image in images)), "Reading COCO", "file"):
        try:
            # Dropping each outline as it is parsed saves gigabytes.
            content = json.loads(path.read_bytes(), object_hook=lambda d: d | {"segmentation": None})
            shown = [(nsd_ids[a["image_id"]], a) for a in content["annotations"] if a["image_id"] in nsd_ids]
            if path.name.startswith("captions"):
                for image, annotation in shown:
                    captions.setdefault(image, []).append(" ".join(annotation["caption"].split()))
                continue
            names |= {category["id"]: category["name"] for category in content["categories"]}
            sizes = {picture["id"]: picture for picture in content["images"]}
            for image, annotation in shown:
                if _is_in_view(annotation["bbox"], sizes[annotation["image_id"]], info[image].crop):
                    labels.setdefault(image, set()).add(names[annotation["category_id"]])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is truncated or not COCO's ({first_line(error)}). Download it again.") from error
    if missing := set(images) - captions.keys():
        raise UserError(
            f"{folder} has no caption for {len(missing)} images, such as COCO's {info[min(missing)].coco_id}. "
            f"Download the annotations again from {ORIGIN}."
        )
    return Descriptions(
        captions, {image: sorted(objects) for image, objects in labels.items()}, [names[i] for i in sorted(names)]
    )


def _is_in_view(box: list[float], picture: dict[str, Any], crop: tuple[float, ...]) -> bool:
    (x, y, width, height), (top, bottom, left, right) = box, crop
    across = x < (1 - right) * picture["width"] and x + width > left * picture["width"]
    return across and y < (1 - bottom) * picture["height"] and y + height > top * picture["height"]
