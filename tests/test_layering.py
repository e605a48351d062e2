"""Imports point one way, lazy ones too, and each class has a name of its own."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import tegula

PACKAGE = Path(__file__).parent.parent / "src" / "tegula"
TREES = {file: ast.parse(file.read_text(encoding="utf-8")) for file in PACKAGE.rglob("*.py")}

# A part imports only from the lines above its own. A module belongs to the part that names it most closely.
LAYERS = """
errors rendering versions
ir
host passes backends
backends.cpu backends.interpreter backends.triton pto
views
language
frontend
runtime
pto.module
pto.__init__
__init__
tiling
ops testing
torch
cli
"""
HEIGHTS = {part: height for height, line in enumerate(LAYERS.split("\n")) for part in line.split()}


def part_of(module):
    return max((part for part in HEIGHTS if f"{module}.".startswith(f"{part}.")), key=len)


def module_at(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


def resolved(name):
    """The module that a dotted name within the package is, or is in."""
    path = PACKAGE.joinpath(*name.split(".")[1:])
    for file in path / "__init__.py", path.with_suffix(".py"):
        if file in TREES:
            return module_at(file)
    return resolved(name.rpartition(".")[0])


def nodes_that_run(tree):
    yield tree
    is_for_types = isinstance(tree, ast.If) and ast.unparse(tree.test) == "TYPE_CHECKING"
    for child in tree.orelse if is_for_types else ast.iter_child_nodes(tree):
        yield from nodes_that_run(child)


def imports(file, walk=ast.walk):
    for node in walk(TREES[file]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (resolved(name) for name in names if name.partition(".")[0] == "tegula")


def test_each_part_imports_only_from_those_below():
    edges = {(module_at(file), imported) for file in TREES for imported in imports(file)}
    parts = {edge: tuple(map(part_of, edge)) for edge in edges}
    upward = {edge for edge, (a, b) in parts.items() if a != b and HEIGHTS[a] <= HEIGHTS[b]}
    lazy_packages = {("__init__", f"{name}.__init__") for name in ("ops", "testing", "torch")}
    assert upward - lazy_packages == set()


def test_no_modules_import_each_other():
    graph = {module_at(file): set(imports(file, nodes_that_run)) for file in TREES}
    TopologicalSorter(graph).prepare()  # Its CycleError names the modules.


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    uses = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert {name for name, count in uses.items() if count > 1} == set()


LIBRARY = {file: tree for file, tree in TREES.items() if file.parent.name in ("ops", "torch")}
# These make `tegula.torch.op` safe under torch's tracers, and launch no kernel. For that they use
# `tegula.host`, and the parts of torch that have no public name.
GLUE = {f"torch.{name}" for name in ("autocast", "contract", "graphs", "operators", "schema", "shapes")}


def names_from_tegula(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "tegula":
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("tegula."))
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("tg", "tegula"):
            yield f"tegula.{node.attr}"


def test_the_library_uses_only_documented_names():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PACKAGE.parents[1].glob("docs/*.md"))
    public = set(tegula.__all__) & set(re.findall(r"\w+", manual)) | {"ops", "tiling", "torch"}
    for file, tree in LIBRARY.items():
        allowed = public | {"host"} if module_at(file) in GLUE else public
        for name in names_from_tegula(tree):
            assert name.split(".")[1] in allowed and "._" not in name, f"{file} uses {name}"


def test_the_library_reads_no_private_attributes():
    def private_attributes(tree):
        nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
        return [node for node in nodes if re.match("_[^_]", node.attr) and ast.unparse(node.value) != "self"]

    for file, tree in LIBRARY.items():
        for node in private_attributes(tree):
            is_of_tegula = re.match(r"(tg|tegula|ops)\.", ast.unparse(node))
            assert module_at(file) in GLUE and not is_of_tegula, f"{file} uses {ast.unparse(node)}"
