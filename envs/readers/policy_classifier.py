"""A target policy as an object with `predict_proba`, such as a scikit-learn classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from bellmark.envs.arrays import Array, Floats
from bellmark.envs.readers.covariates import decode_covariates
from bellmark.envs.readers.log_columns import normalise_covariate_name
from bellmark.envs.readers.policy_function import PolicyFunction
from bellmark.envs.readers.tables.labels import encode_labels, suggest_label
from bellmark.envs.support.errors import InputError


class ClassifierPolicy(PolicyFunction):
    """Passes the columns that the classifier was fitted on, and reads `classes_` as actions."""

    def __init__(
        self, classifier: Any, name: str, features: list[str] | None, actions: list[str] | None
    ) -> None:
        super().__init__(self._predict, name, features, actions)
        self._classifier = classifier
        self._unpredicted_count = 0

    def resolve_action_labels(
        self, logged_labels: Sequence[str], sample_states: Array
    ) -> list[str]:
        """Return the classes, and then the logged actions that have probability 0."""
        if self.actions is not None or not hasattr(self._classifier, "classes_"):
            return super().resolve_action_labels(logged_labels, sample_states)
        classes = np.asarray(self._classifier.classes_)
        labels = list(map(str, self.convert_booleans(classes, logged_labels).tolist()))
        indices = encode_labels(logged_labels).map_codes(labels)
        other_labels = [logged_labels[index] for index in np.flatnonzero(indices < 0).tolist()]
        hint = "".join(suggest_label(label, labels) for label in other_labels[:100])
        if hint or indices.max() < 0:
            raise InputError(
                f"The classes of {self.name} are {labels[:8]}, but the log has the actions "
                f"{other_labels[:8]}.{hint} Use the same labels in both, or set ACTIONS."
            )
        self._unpredicted_count = len(other_labels)
        return [*labels, *other_labels]

    def convert_states(self, states: Array) -> Any:
        fitted_names = getattr(self._classifier, "feature_names_in_", None)
        if fitted_names is None:
            return super().convert_states(states) if self.covariates else states[:, None].copy()
        if not self.covariates:
            if len(fitted_names) > 1:
                raise self._make_feature_error(fitted_names, ["state"])
            return pd.DataFrame({fitted_names[0]: states})
        names = [covariate.name for covariate in self.covariates]
        columns = decode_covariates(self.covariates, states)
        column_by_key = dict(zip(map(normalise_covariate_name, names), columns, strict=True))
        keys = list(map(normalise_covariate_name, fitted_names))
        if set(keys) <= set(column_by_key):
            columns = [column_by_key[key] for key in keys]
        elif self.features is None or len(self.features) != len(fitted_names):
            raise self._make_feature_error(fitted_names, names)
        return pd.DataFrame(dict(zip(fitted_names, columns, strict=True)))

    def _predict(self, states: Any) -> Floats:
        probabilities: Floats = self._classifier.predict_proba(states)
        if not self._unpredicted_count:
            return probabilities
        return np.pad(probabilities, [(0, 0), (0, self._unpredicted_count)])

    def _make_feature_error(self, fitted_names: Sequence[str], names: list[str]) -> InputError:
        return InputError(
            f"{self.name} was fitted on the columns {', '.join(fitted_names)}, but the log's state "
            f"has {', '.join(names)}. Set 'env.columns={{state:[{','.join(fitted_names)}]}}', or "
            "list the log's columns as FEATURES in the classifier's order."
        )
