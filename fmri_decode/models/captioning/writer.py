"""The caption writer: it samples sentences about the likeliest stimuli, and keeps the one that the evidence favours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.sparse import csr_array
from torch import Tensor

from fmri_decode.models.captioning.channel import Channel
from fmri_decode.models.captioning.consensus import Consensus
from fmri_decode.models.captioning.continuations import Continuations
from fmri_decode.models.captioning.language_model import BATCH_SIZE, LanguageModel, Progress, train
from fmri_decode.models.captioning.neighbours import training_blends, writing_blends
from fmri_decode.models.captioning.sampling import sample
from fmri_decode.models.captioning.support import WordSupport
from fmri_decode.models.captioning.vocabulary import END, UNKNOWN, Vocabulary
from fmri_decode.models.captioning.word_counts import distinct, embedded, fit_word_vectors, word_counts

MIN_CAPTIONS, MIN_MEDIAN_TOKENS, MAX_UNKNOWN_SHARE = 200, 4, 0.2
# The root mean square length of the features, at which the network learns readily.
FEATURE_LENGTH = 4
NARROW, WIDE, MIN_TOKENS_FOR_WIDE = 128, 256, 25_000
N_EPOCHS, MIN_STEPS, MAX_TRAINED_TOKENS = 16, 400, 2_500_000
N_SAMPLES, TEMPERATURES = 48, (0.45, 0.65, 0.9)
# A written caption has at most this many times the median training caption's tokens.
MAX_RELATIVE_LENGTH = 1.5
# What a candidate's merit is made of. They were chosen on validation data.
CONSENSUS_WEIGHT, TOPIC_WEIGHT, LIKELIHOOD_WEIGHT, FLUENCY_WEIGHT, WRONG_WORD_COST = 10, 3, 40, 0.02, 0.08


def why_not_writable(captions: Sequence[str]) -> str | None:
    """Say why a writer cannot learn from these captions, or give None if it can."""
    captions = list(set(captions))
    if len(captions) < MIN_CAPTIONS:
        return f"there are under {MIN_CAPTIONS} different captions"
    tokens = Vocabulary.fit(captions).encode(captions)
    lengths = (tokens != END).sum(dim=1)
    if lengths.median() < MIN_MEDIAN_TOKENS:
        return f"most captions have under {MIN_MEDIAN_TOKENS} words, as the names of classes do"
    if (tokens == UNKNOWN).sum() > MAX_UNKNOWN_SHARE * lengths.sum():
        return "too many of the captions' words occur only once"
    return None


@dataclass
class CaptionWriter:
    """This is learnt from text alone, and is shared by all subjects.

    Attributes:
        captions: Those of each stimulus that it knows.
        axes: (n_meanings, n_features), from an embedding about the training mean to its features.
        features: (n_stimuli, n_features).
        parameters: The state of the `LanguageModel`.
        word_vectors: (n_words, n_features), for `embedded`.
        draws: (n_samples, n_tokens) uniform numbers. With them, the same evidence always gives the same caption.
    """

    captions: list[list[str]]
    axes: Tensor
    features: Tensor
    vocabulary: Vocabulary
    parameters: dict[str, Tensor]
    word_vectors: Tensor
    draws: Tensor

    @classmethod
    def fit(
        cls, captions: list[list[str]], meanings: Tensor, axes: Tensor, seed: int, progress: Progress = iter
    ) -> "CaptionWriter":
        """Learn from stimuli's ``captions`` and centred (n_stimuli, n_meanings) ``meanings``, along these ``axes``."""
        axes = axes * FEATURE_LENGTH / (meanings @ axes).square().sum(dim=1).mean().sqrt()
        features = meanings @ axes
        vocabulary = Vocabulary.fit([caption for references in captions for caption in references])
        tokens, owners = _encoded(captions, vocabulary)
        lengths = (tokens != END).sum(dim=1).float()
        n_steps = max(MIN_STEPS, N_EPOCHS * math.ceil(len(tokens) / BATCH_SIZE))
        n_steps = min(n_steps, int(MAX_TRAINED_TOKENS / (BATCH_SIZE * lengths.mean())))
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.default_generator.manual_seed(seed)
            width = WIDE if lengths.sum() >= MIN_TOKENS_FOR_WIDE else NARROW
            model = LanguageModel(len(vocabulary), features.shape[1], width)
            train(model, tokens, lambda rows: training_blends(features, owners[rows]), n_steps, progress)
            draws = torch.rand(N_SAMPLES, math.ceil(MAX_RELATIVE_LENGTH * lengths.median()) + 1)
        word_vectors = fit_word_vectors(tokens, features[owners], len(vocabulary))
        return cls(captions, axes, features, vocabulary, dict(model.state_dict()), word_vectors, draws)

    @torch.no_grad()
    def write(self, meanings: Tensor, channel: Channel) -> list[tuple[str, dict[str, float]] | None]:
        """Caption shots from the (n, n_meanings) ``meanings`` that were decoded through this ``channel``.

        Each gets its text and its words' support, or None if no sample came to an end.
        """
        decoded = meanings @ self.axes
        weights = channel.weights(decoded, self.features)
        blends = writing_blends(self.features, weights, len(self.draws))
        temperatures = torch.tensor(TEMPERATURES)[torch.arange(len(self.draws)) % len(TEMPERATURES)]
        samples = sample(self._model, blends, self._continuations, self.draws, temperatures)
        candidates, fluencies = (
            torch.cat(both, dim=1) for both in zip(samples.whole(), samples.shortest(), strict=True)
        )
        merits = (
            CONSENSUS_WEIGHT * self._consensus.agreement(candidates, weights)
            + self._fit_to_evidence(candidates, decoded, weights, channel)
            + FLUENCY_WEIGHT * fluencies
            - WRONG_WORD_COST * self._expected_wrong_words(candidates, weights)
        )
        best = merits.max(dim=1)
        texts = map(self.vocabulary.decode, candidates[torch.arange(len(candidates)), best.indices])
        return [
            (text, self._support.of(text, posterior)) if merit.isfinite() else None
            for text, posterior, merit in zip(texts, weights, best.values, strict=True)
        ]

    def _fit_to_evidence(self, candidates: Tensor, decoded: Tensor, weights: Tensor, channel: Channel) -> Tensor:
        """Score, as (n, n_candidates), how well each candidate's own meaning suits what was decoded.

        The cosine holds a caption to its topic, which is all that a weak signal tells. The likelihood counts for more
        the fewer stimuli share the weight, until it overrules their consensus and picks a combination that none has.
        """
        features = embedded(candidates.flatten(0, 1), self.word_vectors).unflatten(0, candidates.shape[:2])
        cosines = torch.cosine_similarity(features * self._topic_gains, (decoded * self._topic_gains)[:, None], dim=2)
        log_likelihoods = channel.log_likelihoods(decoded[:, None], features)[:, 0] / channel.temperature
        effective_stimuli = 1 / weights.square().sum(dim=1, keepdim=True)
        return TOPIC_WEIGHT * cosines + LIKELIHOOD_WEIGHT * log_likelihoods / effective_stimuli

    def _expected_wrong_words(self, candidates: Tensor, weights: Tensor) -> Tensor:
        """Give the (n, n_candidates) numbers of content words that the true captions are expected to lack.

        Under weak evidence nearly every word is likely to be wrong, so a candidate that says less wins.
        """
        probabilities = torch.from_numpy(self._has_word.T @ weights.T.numpy()).T
        bags = distinct(candidates)
        wrong = 1 - probabilities.gather(1, bags.flatten(1)).view_as(bags)
        return (wrong * self.vocabulary.is_content[bags]).sum(dim=2)

    @cached_property
    def _topic_gains(self) -> Tensor:
        """Weigh each feature by how much the captions vary in it, against an even spread over the whole embedding."""
        variances = self.features.var(dim=0)
        return (1 + variances / variances.sum() * len(self.axes)).sqrt()

    @cached_property
    def _support(self) -> WordSupport:
        return WordSupport(self.captions, torch.full((len(self.captions),), 1 / len(self.captions)))

    @cached_property
    def _model(self) -> LanguageModel:
        with torch.device("meta"):
            model = LanguageModel(
                len(self.vocabulary), self.features.shape[1], self.parameters["words.weight"].shape[1]
            )
        model.load_state_dict(self.parameters, assign=True)
        return model.eval()

    @cached_property
    def _tokens(self) -> tuple[Tensor, Tensor]:
        return _encoded(self.captions, self.vocabulary)

    @cached_property
    def _continuations(self) -> Continuations:
        return Continuations(self._tokens[0], self.vocabulary)

    @cached_property
    def _consensus(self) -> Consensus:
        return Consensus(*self._tokens)

    @cached_property
    def _has_word(self) -> csr_array:
        tokens, owners = self._tokens
        return word_counts(tokens, len(self.vocabulary), owners).minimum(1)


def _encoded(captions: Sequence[Sequence[str]], vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
    """Give the (n, n_tokens) tokens of all the stimuli's ``captions``, and the (n,) stimulus of each."""
    owners = torch.repeat_interleave(torch.tensor(list(map(len, captions))))
    return vocabulary.encode([caption for references in captions for caption in references]), owners
