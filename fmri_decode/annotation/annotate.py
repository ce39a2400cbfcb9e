"""This module captions a store's pictures in batches, each of which is on the disk before the next begins."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import cast

from filelock import FileLock

from fmri_decode.annotation import methods
from fmri_decode.annotation.default_models import DEFAULT_MODELS
from fmri_decode.annotation.exchange import export_annotations, import_annotations
from fmri_decode.distributed.launch import launch
from fmri_decode.errors import UserError
from fmri_decode.io.files import append_lines, atomic, drop_torn_line, exclusive
from fmri_decode.io.progress import note_saved_work, progress
from fmri_decode.store import OWN_CAPTIONS, Stimulus, Store
from fmri_decode.store.annotations import Annotation, annotation_file, read_annotations

log = logging.getLogger(__name__)

MAX_WORDS = 300


def annotate(
    store_path: Path,
    method: str,
    *,
    model: str | None = None,
    revision: str | None = None,
    words: Sequence[int] | None = None,
    batch_size: int = 8,
    source: str | None = None,
    export: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Write the captions that are missing, or take them from the data set ``source``; then ``export`` them all.

    The model and the word limits default to those of the captions that are there.
    """
    if batch_size < 1 or not all(1 <= n <= MAX_WORDS for n in words or ()):
        raise UserError(f"--batch_size must be at least 1, and --words from 1 to {MAX_WORDS}.")
    if export and export.exists():
        raise UserError(f"{export} already exists. Choose another --export.")
    if words and method != "mimevis":
        raise UserError("--words is for --method mimevis. Leave it out.")
    if source and (model or revision or words):
        raise UserError("--import takes the captions as they are. Leave out --model, --revision and --words.")
    store = Store(store_path, OWN_CAPTIONS if method == "keyframe" else None)
    wanted = store.to_annotate(method)
    if not wanted:
        raise UserError(f"{store.path} has no pictures to caption. Prepare it with images, stim_file or video.")
    if ungrounded := [stimulus.name for (_, given), stimulus in wanted.items() if method == "mimevis" and not given]:
        raise UserError(
            f"{store.path}: {len(ungrounded)} pictures, such as {ungrounded[0]!r}, have no caption for MimeVis to be "
            "grounded in. Add captions to the manifest, or run --method keyframe first."
        )
    path = annotation_file(store.origin, method)
    process = launch()
    if process.n_processes > 1 and (source or export or overwrite):
        raise UserError("--import, --export and --overwrite need a single process. Run the command without srun.")
    with exclusive(path.with_suffix(f".{process.rank}.lock"), f"another job is writing {path}. Wait for it."):
        present = _present(store, method, wanted)
        done = {} if overwrite else present
        batches: Iterator[list[Annotation]]
        if source:
            imported = import_annotations(source, method, wanted, done)
            if overwrite and (lost := present.keys() - {annotation.key for annotation in imported}):
                raise UserError(
                    f"{source} lacks {len(lost)} pictures that have captions now. To lose them, delete {path}."
                )
            batches = iter([imported])
        else:
            batches = _compute(store, method, wanted, done, model, revision, words, batch_size)
        for index, batch in enumerate(batches):
            lines = [annotation.model_dump() for annotation in batch]
            with FileLock(path.with_suffix(".lock")):
                if overwrite and index == 0:  # only once there is something to put in their place
                    with atomic(path) as scratch:
                        append_lines(scratch, lines)
                else:
                    drop_torn_line(path)
                    append_lines(path, lines)
                note_saved_work()
    if not (done := _present(store, method, wanted)):
        return
    log.info("%d of %d pictures have model-labelled captions in %s", len(done), len(wanted), path)
    for name in next(iter(done.values())).captions:
        n_words = median(len(annotation.captions[name].split()) for annotation in done.values())
        n_empty = sum(a.captions[name] in (a.given, methods.NO_ANSWER) for a in done.values())
        log.info("%s: a median of %g words; %d are the given caption or no answer", name, n_words, n_empty)
    if export:
        export_annotations(list(done.values()), export)


def _present(store: Store, method: str, wanted: dict[tuple[int, str], Stimulus]) -> dict[tuple[int, str], Annotation]:
    return {key: annotation for key, annotation in read_annotations(store.origin, method).items() if key in wanted}


def _compute(
    store: Store,
    method: str,
    wanted: dict[tuple[int, str], Stimulus],
    done: dict[tuple[int, str], Annotation],
    model: str | None,
    revision: str | None,
    words: Sequence[int] | None,
    batch_size: int,
) -> Iterator[list[Annotation]]:
    """Caption this process's share of the pictures that are ``wanted`` and not ``done``, a batch at a time."""
    earlier = next(iter(done.values()), None)
    # Whole batches are dealt out, so that the captions do not depend on the number of processes or of restarts.
    all_keys, process = list(wanted), launch()
    starts = range(0, len(all_keys), batch_size)[process.rank :: process.n_processes]
    batches = (all_keys[start : start + batch_size] for start in starts)
    unfinished = ([key for key in batch if key not in done] for batch in batches)
    missing = [keys for keys in unfinished if keys]
    if not missing and model is None and words is None:
        return
    from fmri_decode.pretrained import hub, vlm

    if earlier and model is None:
        model, revision = earlier.model, earlier.revision
    model, revision = hub.resolve(model or DEFAULT_MODELS[method], revision)
    names = list(earlier.captions) if earlier and not words else methods.set_names(method, words)
    if earlier and (earlier.revision, set(earlier.captions)) != (revision, set(names)):
        raise UserError(
            f"{store.path} has the captions {', '.join(earlier.captions)} from {earlier.model} at {earlier.revision}. "
            "Leave out --model and --words to go on with those, or pass --overwrite to replace them."
        )
    if not missing:
        return
    network = vlm.VisionLanguageModel(model, revision, process.local_rank)
    for keys in progress(missing, "Captioning", "batch"):
        pictures = [store.picture(cast(int, wanted[key].picture)) for key in keys]
        captions = methods.write_captions(network, pictures, [given for _, given in keys], names)
        yield [
            Annotation(
                stimulus=wanted[key].name,
                picture_key=key[0],
                given=key[1],
                captions=caption_by_set,
                model=model,
                revision=revision,
            )
            for key, caption_by_set in zip(keys, captions, strict=True)
        ]
