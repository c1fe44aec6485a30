"""Figure 2 of the HiDe-MK paper: the power and the FDR of each method. Prints a table and draws a figure.

    python scripts/paper_figure2.py

Needs scikit-learn: pip install 'hidemk[experiments]'.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import paper_common as common
import polars as pl
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, ShuffleSplit, StratifiedShuffleSplit
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from hidemk_cli.config import TrainSettings

# Solid lines have five knockoffs, and the others one.
METHODS = {
    "hidemk default": ("black", "-"),
    "De-randomised HiDe-MK": (common.ORANGE, "-"),
    "One HiDe-MK": ("#E69F00", "-"),
    "De-MK": (common.BLUE, "-"),
    "DeepPINK": ("#56B4E9", "--"),
    "DeepPINK with ELU": (common.BLUE, "--"),
    "MLP": ("#CC79A7", "--"),
    "SVM or SVR": ("#CC79A7", ":"),
    "Lasso": (common.GREEN, ":"),
    "Ridge": (common.ORANGE, ":"),
    "Marginal test": ("0.4", ":"),
}
TABLE_TARGETS = (0.05, 0.1, 0.2)
LASSO_PENALTIES = np.array([3, 2, 1.3])  # z-scores
RIDGE_PENALTIES = np.array([3, 0.3, 0.03])  # per sample
MLP_PENALTIES = np.array([30, 3])
MLP_SETTINGS = {"hidden_layer_sizes": (50,), "batch_size": 256, "max_iter": 15, "random_state": 0}


def conventional_models(
    binary: bool, samples: int, spread: float
) -> dict[str, tuple[BaseEstimator, dict[str, np.ndarray]]]:
    """Each model with its grid of penalties. `spread` is the SD of the residual without variants."""
    lasso, ridge = LASSO_PENALTIES * spread * samples**0.5, RIDGE_PENALTIES * samples
    # liblinear penalises the intercept, the less the larger its scaling.
    liblinear = {"dual": False, "intercept_scaling": 30, "tol": 1e-3, "random_state": 0}
    if binary:
        return {
            "MLP": (MLPClassifier(**MLP_SETTINGS), {"alpha": MLP_PENALTIES}),
            "SVM or SVR": (LinearSVC(**liblinear), {"C": 1 / ridge}),
            "Lasso": (LogisticRegression(l1_ratio=1, solver="newton-cd"), {"alpha": lasso}),
            "Ridge": (LogisticRegression(), {"alpha": ridge * spread**2}),
        }
    return {
        "MLP": (MLPRegressor(**MLP_SETTINGS), {"alpha": MLP_PENALTIES}),
        "SVM or SVR": (LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive", **liblinear), {"C": 0.5 / ridge}),
        "Lasso": (Lasso(), {"alpha": lasso / samples}),
        "Ridge": (Ridge(), {"alpha": ridge}),
    }


def mean_gradient(model: BaseEstimator, x: np.ndarray) -> np.ndarray:
    """Of the linear predictor, for a linear model or one hidden layer of ReLUs."""
    if hasattr(model, "coef_"):
        return model.coef_.ravel()
    hidden, output = model.coefs_
    return hidden @ ((x @ hidden + model.intercepts_[0] > 0).mean(axis=0) * output[:, 0])


def conventional_scores(problem: common.Problem) -> Iterator[tuple[str, np.ndarray]]:
    """On standardised columns. One held-out fifth chooses the penalty, and the refit is on all samples."""
    columns, response = problem.columns, problem.response
    genotypes = columns.read_all(np.arange(len(columns))).reshape(-1, len(response.used))
    x = np.vstack([genotypes, response.design[1:]], dtype=np.float32).T[response.used]
    x, y = StandardScaler(copy=False).fit_transform(x), response.values[response.used].astype(np.float32)
    splitter, scoring = (StratifiedShuffleSplit, "roc_auc") if response.binary else (ShuffleSplit, "r2")
    holdout = splitter(1, test_size=0.2, random_state=problem.seed)
    spread = response.null.residual[response.used].std()
    for name, (model, grid) in conventional_models(response.binary, len(y), spread).items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the MLP's epochs are fixed
            search = GridSearchCV(model, grid, scoring=scoring, cv=holdout, error_score="raise").fit(x, y)
        gradient = mean_gradient(search.best_estimator_, x)[: len(genotypes)]
        yield name, columns.revealed(gradient.reshape(len(columns), -1))


def deeppink_scores(problem: common.Problem, settings: TrainSettings) -> np.ndarray:
    """The squared product of the layers' weights. That product is the gradient once the activations are taken out."""
    trainer = problem.trained(settings)
    trainer.network.settings = replace(settings, activation="linear")
    return problem.gradients(trainer, of_mean=False)[0] ** 2


def all_scores(
    replicate: common.Replicate, kind: str, paper: TrainSettings
) -> Iterator[tuple[str, common.Problem, np.ndarray]]:
    ours = replicate.problem(kind, "default")
    yield "hidemk default", ours, ours.fit(common.preset("default")).scores

    five = replicate.problem(kind)
    fit = five.fit(paper)
    yield "De-randomised HiDe-MK", five, fit.scores
    yield "One HiDe-MK", five, five.unfolded(fit.stored["member_scores"][0], fit.stored["regions"])
    shallow = common.tuned(paper, fit, members=1, depth=1)
    yield "De-MK", five, five.gradients(five.trained(shallow))[0]

    one = replicate.problem(kind, copies=1)
    yield "DeepPINK", one, deeppink_scores(one, replace(shallow, activation="relu"))
    yield "DeepPINK with ELU", one, deeppink_scores(one, shallow)
    for name, scores in conventional_scores(one):
        yield name, one, scores
    yield "Marginal test", one, one.fit(common.preset("default", method="marginal")).scores


def by_target(results: pl.DataFrame, kind: str, method: str, measure: str) -> np.ndarray:
    """(replicates, targets)."""
    own = results.filter(TRAIT=kind, METHOD=method).sort("REPLICATE", "TARGET")
    return own[measure].to_numpy().reshape(-1, len(common.TARGETS))


def draw(results: pl.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(8, 7), layout="constrained")
    axes = figure.subplots(2, 2, sharex=True, sharey="row")
    for kind, (power, fdr) in zip(common.BURDEN_VARIANCES, axes.T):
        for method, (colour, line) in METHODS.items():
            for panel, measure in ((power, "POWER"), (fdr, "FDR")):
                mean, error = common.mean_and_error(by_target(results, kind, method, measure))
                panel.plot(common.TARGETS, mean, color=colour, ls=line, lw=1.5, label=method)
                if line == "-":
                    panel.fill_between(common.TARGETS, mean - error, mean + error, color=colour, alpha=0.1, lw=0)
        fdr.plot(common.TARGETS, common.TARGETS, color="0.7", lw=1, zorder=1, label="Target")
        power.set(title=f"{kind.capitalize()} trait", ylabel="Power", ylim=(-0.02, 1.02))
        fdr.set(xlabel="Target FDR", ylabel="FDR", xticks=(0.01, 0.05, 0.1, 0.15, 0.2))
    for panel in axes.flat:
        panel.label_outer()
    figure.legend(*fdr.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    common.save(figure, path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = common.make_parser(__doc__, "paper_figure2.png", replicates=18, unit="cohorts", resumable=True)
    args = parser.parse_args(arguments)
    paper = common.preset("paper", epochs=args.epochs)

    def measure(replicate: common.Replicate) -> Iterator[common.Row]:
        for kind in common.BURDEN_VARIANCES:
            for method, problem, scores in all_scores(replicate, kind, paper):
                yield from problem.outcomes(scores, TRAIT=kind, METHOD=method)

    results = common.run_replicates(args, measure)
    shown = [(f"Power at {target}", "POWER", target) for target in TABLE_TARGETS]
    shown += [(f"FDR at {target}", "FDR", target) for target in TABLE_TARGETS[1:]]
    shown += [("Ranked first", "RANKED", TABLE_TARGETS[0])]
    for kind in common.BURDEN_VARIANCES:
        rows = []
        for method in METHODS:
            own = results.filter(TRAIT=kind, METHOD=method)
            rows.append([method, *(common.cell(own.filter(TARGET=target)[name]) for _, name, target in shown)])
        common.print_table([f"{kind.capitalize()} trait", *(title for title, _, _ in shown)], rows)
    draw(results, args.figure)


if __name__ == "__main__":
    main()
