"""The layers and the imports of the package."""

import ast
import os
import subprocess
import sys

from tests.support.paths import PROJECT_DIRECTORY

# A module may import from its own layer and from earlier ones.
LAYERS = [
    {"types", "memory", "arrays", "search", "key_index", "formats", "extras"},
    {"validation"},
    {"engine", "labels"},
    {"inference", "frames"},
    {"regression"},
    {"aggregations"},
    {"design"},
    {"metrics"},
    {"specification"},
    {"tables"},
    {"recalibration", "timelines"},
    {"alerts", "roc", "calib", "dca", "expressions", "pooling", "condensing", "datasets", "macros"},
    {"namespaces", "charts", "planning", "scoring"},
    {"reporting"},
    {"publishing"},
    {"__init__", "__main__", "cli"},
]


def run_process(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def test_imports_follow_the_layers():
    layer = {name: i for i, names in enumerate(LAYERS) for name in names}
    for path in (PROJECT_DIRECTORY / "polars_dca").rglob("*.py"):
        own_layer = layer[
            path.relative_to(PROJECT_DIRECTORY / "polars_dca").parts[0].removesuffix(".py")
        ]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("polars_dca"):
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert all(layer[target] <= own_layer for target in targets), (
                    f"{path} imports {targets}"
                )


def test_importing_defers_the_large_dependencies():
    loaded = run_process(
        sys.executable, "-c", "import polars_dca, sys; print(*sys.modules)"
    ).split()
    assert not {
        "altair",
        "duckdb",
        "scipy",
        "narwhals",
        "jinja2",
        "pandas",
        "great_tables",
        "sklearn",
        "sqlglot",
    }.intersection(loaded)


def test_further_passes_work_on_one_thread():
    code = (
        "import polars_dca as p; f = p.datasets.cohort(3000); l = f.lazy();"
        "l = l.calib.apply(f.calib.fit('died', 'old', by='hospital'));"
        "print(l.calib.decompose('died', ['old_recal', 'new'], by='hospital').collect().height)"
    )
    assert (
        run_process(
            sys.executable, "-c", code, env=os.environ | {"POLARS_MAX_THREADS": "1"}, timeout=120
        )
        == "12\n"
    )
