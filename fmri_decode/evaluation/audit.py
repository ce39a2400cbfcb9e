"""Find test stimuli that are near duplicates of training stimuli. Exact copies are refused on import."""

from collections.abc import Sequence
from typing import Any

import torch

from fmri_decode import registry
from fmri_decode.errors import UserError
from fmri_decode.evaluation.pairing import Match
from fmri_decode.evaluation.truth import picture_unit
from fmri_decode.io.progress import progress
from fmri_decode.io.text import words
from fmri_decode.models.losses import similarities
from fmri_decode.store import BLANK, Kind, Store

BATCH_SIZE = 16


def near_duplicates(
    matches: Sequence[Match], store: Store, kind: Kind, threshold: float = 0.9, embedder: registry.Spec = "image"
) -> tuple[dict[str, Any], set[str]]:
    """Find the test pictures whose embedding has a cosine of ``threshold`` or more with a seen picture's.

    The stimuli of the training and validation splits count as seen. The result is the audit as JSON values, and the
    units of the near duplicates, so that scores can also be given without them.
    """
    if not 0 < threshold <= 1:
        raise UserError(f"--audit {threshold} is a cosine. Give a value above 0 and at most 1.")
    seen = [store.stimuli[s] for split in ("train", "val") for s in store.shown(split, kind) if s != BLANK]  # type: ignore[arg-type]
    if not seen:
        raise UserError(f"{store.path} has no training stimuli to audit against. Give the store that was trained on.")
    tested = [store.stimuli[s.stimulus] for m in matches for s in m.truth.shots if s.stimulus != BLANK]
    captions = {words(stimulus.caption) for stimulus in tested if stimulus.caption}
    test_names = {stimulus.picture: stimulus.name for stimulus in tested if stimulus.picture is not None}
    seen_names = {stimulus.picture: stimulus.name for stimulus in seen if stimulus.picture is not None}
    model = registry.build("embedder", embedder)
    model.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def embedded(pictures: list[int], what: str) -> Any:
        for start in progress(range(0, len(pictures), BATCH_SIZE), f"Auditing {what} pictures", "batch"):
            batch = pictures[start : start + BATCH_SIZE]
            yield batch, torch.from_numpy(model.embed(list(map(store.picture, batch))))

    pictures, units = [], set()
    if test_names and seen_names:
        queries = torch.cat([vectors for _, vectors in embedded(list(test_names), "test")])
        best_cosines = torch.full((len(queries),), -1.0)
        nearest = torch.zeros(len(queries), dtype=torch.long)
        for batch, vectors in embedded(list(seen_names), "training"):
            cosines, index = similarities(queries, vectors).max(dim=1)
            nearest = torch.where(cosines > best_cosines, torch.tensor(batch)[index], nearest)
            best_cosines = best_cosines.maximum(cosines)
        for picture, seen_picture, cosine in zip(test_names, nearest.tolist(), best_cosines.tolist(), strict=True):
            if cosine >= threshold:
                units.add(picture_unit(store, picture))
                pictures.append({"test": test_names[picture], "training": seen_names[seen_picture], "cosine": cosine})
    audit = {
        "threshold": threshold,
        "model": model.source() if test_names and seen_names else None,
        "n_pictures": len(test_names),
        "pictures": sorted(pictures, key=lambda duplicate: -duplicate["cosine"]),
        "n_captions": len(captions),
        "n_captions_seen": len(captions & {words(caption) for stimulus in seen for caption in stimulus.captions}),
    }
    return audit, units if len(units) < len(test_names) else set()  # or blanks alone would be scored
