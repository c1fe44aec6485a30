"""What an artifact is, as lines of a name and a value."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hidemk_cli.artifacts import MANIFEST, RECIPE, Artifact, Folder
from hidemk_cli.errors import ArtifactError
from hidemk_cli.inputs.importance import read_variant_table
from hidemk_cli.inputs.scores import score_columns
from hidemk_cli.knockoffs.store import PLAN, missing_shards


def describe(path: Path) -> dict[str, str]:
    """A finished folder has its checksums verified."""
    if not path.is_dir():
        return _table(path)
    folder = Folder(path)
    if folder.has(RECIPE) and not folder.has(MANIFEST):
        state = "unfinished"
        if (split := missing_shards(path)) and split[0]:
            state += f"; missing shards of {split[1]}: {', '.join(map(str, split[0]))}"
        if not isinstance(recipe := folder.json(RECIPE), dict):
            raise ArtifactError(f"{path / RECIPE}: damaged")
        return {"state": state, **dict(_flattened(recipe))}
    artifact = Artifact(path)
    artifact.verify()
    manifest = dict(artifact.manifest)
    files = manifest.pop("files")
    facts = {
        "kind": manifest["kind"],
        "state": "finished and intact",
        "files": len(files),
        "bytes": sum(size for size, _ in files.values()),
    }
    return dict(_flattened({**facts, **(artifact.json(PLAN) if PLAN in files else {}), **manifest}))


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if key == "densities":  # a picture
            continue
        if isinstance(value, list) and value and isinstance(value[0], dict):
            value = dict(enumerate(value, 1))
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value not in (None, []):
            yield f"{prefix}{key}", ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _table(path: Path) -> dict[str, str]:
    table = read_variant_table(path)
    scores = score_columns(table.columns) if "T0" in table.columns else []
    facts = {
        "kind": "importance table"
        if scores
        else "discoveries table"
        if "KAPPA" in table.columns
        else "table of variants",
        "rows": len(table),
        "copies": len(scores[0]) - 1 if scores else None,
        "draws": len(scores) or None,
        **{
            name: table[column].n_unique()
            for name, column in (("chromosomes", "CHROM"), ("groups", "GROUP"), ("draws", "DRAW"))
            if column in table.columns
        },
        "columns": table.columns,
    }
    return dict(_flattened(facts))
