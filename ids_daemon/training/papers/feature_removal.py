"""Rank the features by leaving out one at a time, keep the best, and classify by an SVM or naive Bayes."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from ids_daemon.model.file import Model
from ids_daemon.training.dataset import Dataset
from ids_daemon.training.encoding import ColumnEncoder
from ids_daemon.training.papers.fitting import Positive, Rows, fit_and_export
from ids_daemon.training.papers.reducers.reduced import ReducedClassifier
from ids_daemon.training.papers.reducers.sample import CappedSampler
from ids_daemon.training.papers.selectors.leave_one_out import FeatureRemovalSelector


class Settings(Struct, frozen=True):
    classifier: Literal["svm", "naive-bayes"] = "svm"
    select: bool = True
    features: Annotated[int, Meta(ge=1, le=10_000)] = 12
    ranking_rows: Rows = 6000
    training_rows: Rows = 30_000
    c: Positive = 100.0


def train(dataset: Dataset, settings: Settings, seed: int) -> tuple[Any, Model]:
    # Many features never vary within a class, and one such would otherwise veto that class.
    classifier = SVC(C=settings.c) if settings.classifier == "svm" else GaussianNB(var_smoothing=1e-3)
    steps = [ColumnEncoder(dataset.features, "frequency", log=True, scaling="min-max"), classifier]
    if settings.select:
        steps.insert(1, FeatureRemovalSelector(classifier, settings.features, settings.ranking_rows, seed))
    estimator = ReducedClassifier(CappedSampler(settings.training_rows, seed), make_pipeline(*steps))
    return fit_and_export(estimator.fit, dataset, seed)
