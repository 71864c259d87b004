"""The paper's estimator on a raw table, for `covafc cluster --alpha`."""

from typing import Any, Self, override

from covafc._estimators.covafc import COVAFC
from covafc._preprocessing.data import PreprocessedData
from covafc._preprocessing.preprocessor import Preprocessor
from covafc._segmenter.segmenter import Segmenter


class PenaltySegmenter(Segmenter):
    """A `Segmenter` without targets that fits `COVAFC`. It cannot be saved, refitted or used to rebalance."""

    estimator_: COVAFC

    def __init__(self, *, alpha: float, **parameters: Any) -> None:
        super().__init__(**parameters, max_disparity=None, min_balance=None)
        self.alpha = alpha

    @override
    def get_params(self, deep: bool = True) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("alpha", *Segmenter().get_params())}

    @override
    def _fit_estimator(self, estimator: object, preprocessor: Preprocessor, data: PreprocessedData) -> Self:
        model = COVAFC(
            self.n_clusters,
            alpha=self.alpha,
            marginals=self.marginals,
            random_state=self.random_state,
            device=self.device,
        )
        if self.n_init != "auto":
            model.set_params(n_init=self.n_init)
        self.estimator_ = model.fit(data.features, sensitive_features=data.attributes, sample_weight=data.weights)
        self.preparation_, self._training_statistics = preprocessor, None
        return self
