"""Imports go one way: to earlier packages only, with no cycle, even inside a function."""

import ast
import graphlib
from functools import cache

import pytest
from helpers import REPOSITORY_ROOT

LAYERS = """
    root audio model_format models phrases inference detection runtime event_store outputs
    enrollment corrections datasets augmentation evaluation training exporting history annotation
    bench reports servers tui cli __main__
""".split()
# The only modules that may import each library, by prefix.
LIBRARY_IMPORTERS = {
    "torch": (
        *("models.", "training.", "reports.", "inference.step", "inference.torch_engine"),
        *("augmentation.rendering", "augmentation.simulator"),
    ),
    "librosa": ("training.",),
    "scipy": (
        "augmentation.simulator",
        "evaluation.calibration",
        "evaluation.tuning",
        "training.",
        "reports.",
    ),
    "sklearn": ("training.",),
    "matplotlib": ("reports.",),
    "textual": ("tui.",),
    "wyoming": ("servers.wyoming",),
    "starlette": ("servers.review.",),
    "uvicorn": ("servers.review.",),
    "inflect": ("phrases.pronunciation",),
    "paho": ("outputs.mqtt.client",),
    "av": tuple(
        f"audio.{name}"
        for name in ("blocks", "decode", "diagnostics", "metadata", "remote", "track")
    ),
    "onnxruntime": ("inference.onnx_engine", "exporting.example"),
    "sounddevice": ("audio.sources.devices", "bench.workload"),
}


def list_imported_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports must be absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


@cache
def read_imports():
    """Map each module, named without `livecls.`, to the dotted names that it imports."""
    package = REPOSITORY_ROOT / "livecls"
    return {
        ".".join(path.relative_to(package).with_suffix("").parts): set(
            list_imported_names(path.read_bytes())
        )
        for path in package.rglob("*.py")
    }


def build_import_graph(imports):
    """Map each module to the modules of livecls that it imports."""
    return {
        module: {
            candidate
            for name in names
            if name.startswith("livecls.")
            for candidate in (name[8:], name[8:].rpartition(".")[0])
            if candidate in imports
        }
        for module, names in imports.items()
        if module != "__init__"  # It exports the public API lazily, and nothing else.
    }


def get_layer_index(module):
    package = module.partition(".")[0]
    return LAYERS.index(package if "." in module or package == "__main__" else "root")


def test_no_module_imports_a_later_package():
    graph = build_import_graph(read_imports())
    edges = [(module, imported) for module in graph for imported in graph[module]]
    assert len(edges) > 500
    assert [edge for edge in edges if get_layer_index(edge[1]) > get_layer_index(edge[0])] == []


def test_modules_have_no_import_cycle():
    graph = build_import_graph(read_imports())
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_a_cycle_through_a_function_level_import_is_rejected():
    sources = {"a": "from livecls.b import x", "b": "def f():\n    from livecls import a"}
    imports = {module: set(list_imported_names(source)) for module, source in sources.items()}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(build_import_graph(imports)).prepare()


@pytest.mark.parametrize("library", LIBRARY_IMPORTERS)
def test_only_listed_modules_import_a_heavy_library(library):
    importers = [
        module
        for module, names in read_imports().items()
        if any(name.partition(".")[0] == library for name in names)
    ]
    assert importers
    assert [name for name in importers if not name.startswith(LIBRARY_IMPORTERS[library])] == []
