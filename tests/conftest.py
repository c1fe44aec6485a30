import os

# Tests run side by side, and pools that each took every core would spin against each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest

from hidemk_cli import api
from hidemk_cli.knockoffs.store import open_knockoffs


def pytest_collection_modifyitems(items):
    """One worker compiles the kernels while the next has tests that need none. Then come the files of a few long tests,
    or one worker would be left with them at the end."""
    first = {"test_manual.py": 0, "test_filters.py": 1}
    items.sort(key=lambda item: first.get(item.path.name, 2 + (item.path.parent.name != "workflow")))


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """The prefix of a small study whose ten causal variants are easy to find."""
    return api.simulate(
        out=tmp_path_factory.mktemp("cohort") / "study", samples=2000, variants=300, loci=3, heritability=0.4
    )


@pytest.fixture(scope="session")
def knockoffs(cohort):
    return open_knockoffs(api.knockoffs(bfile=cohort, out=cohort.parent / "knockoffs", draws=1, threads=1))


@pytest.fixture(scope="session")
def residual_knockoffs(cohort):
    return open_knockoffs(api.knockoffs(bfile=cohort, out=cohort.parent / "residual", config="paper", threads=1))


@pytest.fixture(scope="session")
def gene_knockoffs(tmp_path_factory):
    """Sequence data down to singletons, grouped by gene."""
    prefix = api.simulate(
        out=tmp_path_factory.mktemp("genes") / "study", cohort="sequence", samples=2000, variants=1200, loci=6
    )
    return open_knockoffs(
        api.knockoffs(
            bfile=prefix,
            groups="genes",
            genes=f"{prefix}.gtf",
            mac=1,
            draws=1,
            out=prefix.parent / "knockoffs",
            threads=1,
        )
    )
