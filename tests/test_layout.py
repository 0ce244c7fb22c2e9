"""The source keeps to the rules of its layout that import-linter does not hold."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import glasswork as gw

PACKAGE = Path(gw.__file__).parent
MOST_MODULES = 25
OF_NAMED_TUPLES = {"_replace", "_asdict", "_fields"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_in(tree):
    """Yields the names of functions, classes, variables and the attributes that methods set."""
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def borrowed_names(sources):
    """Yields each use of another module's private name. A subclass may use those of its base."""
    trees = {module: ast.parse(text) for module, text in sources.items()}
    own = {module: set(filter(is_private, defined_in(tree))) for module, tree in trees.items()}
    everyone = set().union(*own.values()) - OF_NAMED_TUPLES
    for module, tree in trees.items():
        for node in ast.walk(tree):
            match node:
                case ast.ImportFrom(str(origin), names) if origin.startswith("glasswork"):
                    yield from ((module, x.name) for x in names if is_private(x.name))
                case ast.Attribute(ast.Name("self") | ast.Call(ast.Name("super"))):
                    pass
                case ast.Attribute(_, name) if name in everyone and name not in own[module]:
                    yield module, name


def test_no_folder_holds_too_many_modules():
    sizes = Counter(path.parent for path in PACKAGE.rglob("*.py") if path.name != "__init__.py")
    assert sizes[PACKAGE / "ir"]
    assert {folder: n for folder, n in sizes.items() if n > MOST_MODULES} == {}


def test_no_module_uses_the_private_names_of_another():
    sources = {path: path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
    # That front end reads PyTorch's private attributes, whose names other folders may happen to use too.
    for_torch = {path: sources.pop(path) for path in (PACKAGE / "torch").rglob("*.py")}
    assert [*borrowed_names(sources), *borrowed_names(for_torch)] == []


def test_a_borrowed_name_is_noticed():
    sources = {
        "a": "class A:\n    def __init__(self): self._size = 1\ndef _help(): ...",
        "b": "from glasswork.a import A, _help\nA()._size",
        "c": "class C(A):\n    def size(self): return self._size",
    }
    assert list(borrowed_names(sources)) == [("b", "_help"), ("b", "_size")]


def test_no_cycle_of_imports_goes_through_a_package_itself():
    """Import-linter compares siblings, and so passes over a module that imports its own `__init__`."""
    graph = grimp.build_graph("glasswork", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()
    imports["glasswork.loading"].add("glasswork")
    with pytest.raises(CycleError):
        TopologicalSorter(imports).prepare()
