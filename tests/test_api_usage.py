"""Static checks: no private API of a library, and one place for threads and for `os._exit`."""

import ast
import inspect
import pkgutil
import textwrap
from functools import cache

import pytest
from helpers import REPOSITORY_ROOT

LIBRARIES = ("onnxruntime", "textual", "paho")
# Documented despite the underscore: `os._exit` and the members of a named tuple.
PUBLIC_NAMES = {"_exit", "_asdict", "_fields", "_make", "_replace"}
# Members of argparse, which this check cannot tell from those of `LIBRARIES`.
OTHER_LIBRARY_NAMES = {"_actions", "_option_string_actions"}
# sounddevice has no public way to restart PortAudio.
RESTART_NAMES = {"_terminate", "_initialize"}
RESTART_PATHS = ("livecls/audio/sources/streams.py", "tests/")


@cache
def parse_files(*directories):
    return {
        path.relative_to(REPOSITORY_ROOT).as_posix(): ast.parse(path.read_bytes())
        for directory in directories
        for path in (REPOSITORY_ROOT / directory).rglob("*.py")
    }


def is_private(name):
    return name.startswith("_") and name != "_" and not name.endswith("__")


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def list_defined_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(owner, name, ast.Store()) if is_self(owner):
                yield name


def list_attribute_uses(tree):
    """Yield (owner node, name), including the names that `getattr` and `setattr` receive."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(owner, name):
                yield owner, name
            case ast.Call(
                ast.Name(function) | ast.Attribute(attr=function),
                [owner, ast.Constant(str(name)), *_],
            ) if function in ("getattr", "setattr", "hasattr", "delattr"):
                yield owner, name


def get_imports(tree):
    """Map each name that `tree` imports to its dotted path."""
    return {
        alias.asname or alias.name: f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


@cache
def get_library_members(class_path):
    """Return the names that the class at `class_path` inherits from one of `LIBRARIES`."""
    if not class_path.startswith((*LIBRARIES, "livecls.tui.", "livecls.outputs.mqtt.")):
        return set()
    return {
        name
        for base in pkgutil.resolve_name(class_path).__mro__
        if base.__module__.startswith(LIBRARIES)
        for name in list_defined_names(ast.parse(textwrap.dedent(inspect.getsource(base))))
    }


def find_private_uses(tree, allowed_names=frozenset()):
    """Return the private names that `tree` imports, inherits, or uses without defining them."""
    imports = get_imports(tree)
    names = {
        part
        for path in imports.values()
        if path.startswith(LIBRARIES)
        for part in path.replace(".capi", "._capi").split(".")  # ONNX Runtime's internal package.
    }
    names |= {name for owner, name in list_attribute_uses(tree) if not is_self(owner)} - {
        *list_defined_names(tree),
        *PUBLIC_NAMES,
        *OTHER_LIBRARY_NAMES,
        *allowed_names,
    }
    members_by_class = {}
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        members = members_by_class[node.name] = set()
        for base in node.bases:
            base_name = ast.unparse(base).partition("[")[0]
            head, dot, tail = base_name.partition(".")
            base_path = imports.get(head, head) + dot + tail
            members |= members_by_class.get(base_name) or get_library_members(base_path)
        used_names = {name for _, name in list_attribute_uses(node)}
        names |= members & {*used_names, *list_defined_names(node)}
    return sorted(filter(is_private, names))


def test_no_file_uses_a_private_name_of_a_library():
    trees = parse_files("livecls", "scripts", "tests")
    own_names = {name for tree in trees.values() for name in list_defined_names(tree)}
    uses = {}
    for path, tree in trees.items():
        allowed_names = set() if path.startswith("livecls/") else own_names
        if path.startswith(RESTART_PATHS):
            allowed_names = allowed_names | RESTART_NAMES
        uses[path] = find_private_uses(tree, allowed_names)
    assert len(uses) > 200
    assert {path: names for path, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "expected_names"),
    [
        ("from textual._context import active_app", ["_context"]),
        ("from onnxruntime.capi import onnxruntime_pybind11_state", ["_capi"]),
        ("self.session._sess.run(); getattr(client, '_out_messages')", ["_out_messages", "_sess"]),
        (
            "from textual.widget import Widget\nclass A(Widget): ...\nclass B(A):\n"
            "    def draw(self): self._repaint_required = self._own_flag = True",
            ["_repaint_required"],
        ),
        (
            "from paho.mqtt import client\nclass A(client.Client):\n    def _loop(self): ...",
            ["_loop"],
        ),
        ("options._replace(paced=False); other._count; self._count = 1", []),
    ],
)
def test_private_use_is_detected(source, expected_names):
    assert find_private_uses(ast.parse(source)) == expected_names


@pytest.mark.parametrize(
    ("names", "expected_path"),
    [
        ({"Thread", "Timer", "ThreadPoolExecutor", "start_new_thread"}, "livecls/workers.py"),
        ({"_exit"}, "livecls/__main__.py"),
    ],
    ids=["threads", "exit"],
)
def test_threads_and_forced_exit_are_confined_to_one_module(names, expected_path):
    def list_used_names(tree):
        yield from (name for _, name in list_attribute_uses(tree))
        for path in get_imports(tree).values():
            if not path.startswith(LIBRARIES):
                yield path.rpartition(".")[2]

    trees = parse_files("livecls")
    assert [path for path in trees if names & set(list_used_names(trees[path]))] == [expected_path]
