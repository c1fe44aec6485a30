import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from hidemk_cli import api
from hidemk_cli.artifacts import FORMAT_VERSION
from hidemk_cli.errors import ArtifactError
from tests.support import read

STORED = Path(__file__).parent / "formats"


@pytest.fixture
def moved(tmp_path):
    return Path(shutil.copytree(STORED / str(FORMAT_VERSION), tmp_path / "moved"))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_folders_of_every_format_version_open_whole(version, tmp_path):
    stored = STORED / str(version)
    assert api.info(stored / "run")["format_version"] == str(version)
    api.write(api.importance(stored / "run/fit"), tmp_path / "importance.tsv")
    assert read(tmp_path / "importance.tsv").equals(read(stored / "run/importance.tsv"))
    selected, were = api.select(stored / "run/importance.tsv")["ID"].to_list(), read(stored / "run/discoveries.tsv")
    if version == 4:  # its two draws were pooled with no weights, and its last discovery had a Q of just 0.1
        were = were.filter(were["Q"].cast(float) < 0.1)
    assert selected == were["ID"].to_list() != []
    api.export(stored / "run/knockoffs", format="npy", out=tmp_path / "copies")
    np.testing.assert_array_equal(np.load(tmp_path / "copies.npy"), np.load(stored / "copies.npy"))
    fit = api.train(stored / "run/knockoffs", pheno=stored / "trait.tsv", method="marginal", out=tmp_path / "fit")
    found, expected = api.importance(fit)["BETA"].to_numpy(), read(stored / "run/importance.tsv")["BETA"].to_numpy()
    if version == 1:  # it gave every variant the same allowance for families, which scaled BETA but kept its sign
        assert (found * expected > 0).all() and np.corrcoef(found, expected)[0, 1] > 0.99
    else:
        np.testing.assert_allclose(found, expected, rtol=2e-3)
    api.report(stored / "run", out=tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size > 10_000


def flip_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1] + bytes([path.read_bytes()[-1] ^ 1]))


@pytest.mark.parametrize("damage", [Path.unlink, flip_last_byte, lambda path: path.write_bytes(path.read_bytes()[:60])])
@pytest.mark.parametrize("name", ["copies/1-000000.npy", "samples.tsv", "manifest.json"])
def test_damage_is_refused_by_name(moved, name, damage):
    damage(moved / "run/knockoffs" / name)
    with pytest.raises(ArtifactError, match=name):
        api.train(moved / "run/knockoffs", pheno=moved / "trait.tsv", method="marginal", threads=1, out=moved / "fit")
    assert not (moved / "fit").exists()


def test_a_newer_edited_or_mistaken_folder_is_refused(moved):
    with pytest.raises(ArtifactError, match="is a knockoffs folder, not a fit"):
        api.importance(moved / "run/knockoffs")
    manifest = json.loads((path := moved / "run/fit/manifest.json").read_text())
    for change, message in (({"seed": 9}, "damaged or edited"), ({"format_version": FORMAT_VERSION + 1}, "upgrade")):
        path.write_text(json.dumps(manifest | change))
        with pytest.raises(ArtifactError, match=message):
            api.importance(path.parent)
