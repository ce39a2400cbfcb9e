"""Decode one subject, or several pooled, with the closed-form decoder. `fitting` fits it.

The method regresses short descriptions of the stimuli on the voxels, and then treats each noisy estimate as evidence
about what was shown. Its settings are chosen by cross-validation, and whatever reads an estimate is fitted on held-out
ones. These are its steps, with the modules of this package that hold them:

    1. Describe each stimulus by a short code (`stimulus_space`, `codes`) and by its features (`feature_spaces`).
    2. Regress both on each subject's voxels, and correct the lag (`regression`, `cross_validation`, `voxel_ridge`).
    3. Learn from the other subjects, through a shared space (`shared_space`) and their maps (`common_voxels`).
    4. Undo the overlap of the responses to neighbouring shots (`temporal`).
    5. Model the held-out errors (`noise`), and weigh each known caption and picture by its posterior (`bayesian`).
    6. Draw the picture (`bayesian`, `drawing`), unless a renderer is to retrieve one by the decoded features.
    7. Find the cuts, with a semi-Markov model (`semi_markov`, `spans`) or by regression (`boundaries`), and choose or
       write the caption (`caption_index`, `captions`, and the package `models.captioning`).

Each output then gets a confidence (`calibration`), which is 0 for scans unlike the subject's (`outliers`).

`datamodules.content.fit_content` does step 1, and its result is the `Content`. A `SubjectModel` has two main parts: a
`Projection` takes scans to `Signals` (steps 2 and 3), and a `Readout` takes those to shots (most of steps 4 to 7). To
decode a run, call `LinearDecoder.segment`, `LinearDecoder.decode` and `LinearDecoder.captions`, in that order.

The package uses these words:

    sample      A run, a clip, or the trials of one stimulus. It is divided into shots.
    shot        Consecutive scans that show one stimulus. For pictures, it is the trials of one stimulus.
    row         One scan or one trial. Arrays of n_rows hold the samples one after another.
    blank       A shot in which nothing was shown. Its caption is empty.
    code        A stimulus's principal components. Their number is called the width.
    features    A stimulus's principal components in each of several embeddings of its captions and its picture.
    meaning     An embedding of a caption, with n_meanings values.
    choice      One of the answers on offer: a caption or, where there are none, a training stimulus.
    held out    Estimated by a fit that did not see that row's fold.
    recurring   Content whose captions repeat, as in a localiser. Other content, such as a film, is open-ended.
                `datamodules.examples.is_open_ended` has the rule.
    target      Something to decode for the renderer, such as pixels.
    regressands What the voxels are regressed on: codes and features, side by side.
    moment      One time of one stimulus, which is the same for all subjects who saw it.
    rank        The share of other stimuli that the true one beats, also called rank accuracy. Chance is 0.5.
    writer      A small language model of the training captions, which are its corpus.
    channel     The noise model of decoded meanings, by which the writer weighs the stimuli of that corpus.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.linear.captions import Caption
from fmri_decode.models.linear.content import Content
from fmri_decode.models.linear.examples import ShotReadings, Signals
from fmri_decode.models.linear.readout import Readout
from fmri_decode.models.linear.shared_space import SharedSpace
from fmri_decode.models.linear.subject import SubjectModel

Viewers = Mapping[str, Tensor]
"""This holds the (n_scans, n_voxels) scans of one showing, by subject."""


@dataclass
class Pool:
    """This is the readout of the mean signals of ``n_viewers`` subjects."""

    readout: Readout
    n_viewers: float


@dataclass
class LinearDecoder:
    """This holds all that a recipe has learnt.

    Attributes:
        content: What was shown in training, which all subjects share.
        subjects: Each subject's model, by name.
        shared: The response that viewers of the same stimuli share, if they saw enough in common.
        pool: The readout of several viewers' mean signals, if at least two are in the shared space.
        newcomer: The model of a person with no training data, if most subjects could be decoded by the others' maps.
    """

    content: Content
    subjects: dict[str, SubjectModel] = field(default_factory=dict)
    shared: SharedSpace | None = None
    pool: Pool | None = None
    newcomer: SubjectModel | None = None

    def model_of(self, subject: str) -> SubjectModel:
        """Give a subject's own model or, for a person with no training data, the ``newcomer``."""
        model = self.subjects.get(subject, self.newcomer)
        assert model is not None
        return model

    def segment(self, viewers: Viewers, repeats: int) -> tuple[Tensor, Tensor]:
        """Give the cuts of one run, and the (n_scans - 1,) probabilities that its content changes."""
        readout, viewer_ratio = self._readout(list(viewers))
        return readout.segment(self.content, _mean(self._signals(viewers)), repeats * viewer_ratio)

    def decode(self, viewers: Viewers, lengths: Tensor, repeats: int) -> tuple[ShotReadings, dict[str, Tensor]]:
        """Decode one sample's shots of these ``lengths``, and draw each target's (n_shots, n_values) for them.

        Each viewer's scans are the mean of ``repeats`` recordings. The viewers' signals are averaged before they are
        read, and the viewers vote on whether a shot's scans are like those of training.
        """
        signals = self._signals(viewers)
        readout, viewer_ratio = self._readout(list(viewers))
        votes = [
            self.model_of(subject).inliers(scans, projected, lengths, repeats)
            for (subject, scans), projected in zip(viewers.items(), signals, strict=True)
        ]
        # A tie passes, or one weak viewer would overrule a good one.
        is_inlier = torch.stack(votes).float().mean(dim=0) >= 0.5
        shots = readout.read(self.content, _mean(signals), lengths, repeats * viewer_ratio, is_inlier)
        targets = self.content.space.decode(shots.codes)
        for name, blended in targets.items():
            ridge = self.content.features.regressed(shots.features, name) if name in self.content.drawn else blended
            drawings = {subject: self.model_of(subject).drawings.get(name) for subject in viewers}
            drawn = [
                drawing(shot_means(viewers[subject], lengths), blended, ridge) if drawing else blended
                for subject, drawing in drawings.items()
            ]
            targets[name] = torch.stack(drawn).mean(dim=0)
        first = self.model_of(min(viewers))
        if reliability := first.readout.pictures.get("drawn"):
            # Each viewer's drawing is shrunk as for one alone, so their mean is credited with no more than that.
            departures = targets[name := self.content.drawn[0]] - first.drawings[name].mean
            shots.picture_confidences["drawn"] = reliability.confidences(departures, repeats) * is_inlier
        return shots, targets

    def captions(self, subjects: Sequence[str], shots: ShotReadings) -> list[Caption]:
        """Caption the ``shots`` that `decode` gave for these ``subjects``."""
        return self._readout(subjects)[0].captioner(self.content, shots)

    def _signals(self, viewers: Viewers) -> list[Signals]:
        return [self.model_of(subject).projection(scans, self.shared) for subject, scans in viewers.items()]

    def _readout(self, subjects: Sequence[str]) -> tuple[Readout, float]:
        """Choose one viewer's readout or the pool's, whichever was fitted on a number of viewers nearer in ratio.

        Also returns the number of ``subjects`` divided by that number, by which their mean is less noisy.
        """
        if self.pool and len(subjects) ** 2 > self.pool.n_viewers:
            return self.pool.readout, len(subjects) / self.pool.n_viewers
        # The choice must not depend on the order in which the viewers were named.
        return self.model_of(min(subjects)).readout, len(subjects)


def _mean(signals: Sequence[Signals]) -> Signals:
    return Signals.combined(signals, lambda parts: torch.stack(parts).mean(dim=0))
