"""`lint-imports` keeps the packages in their layers. This looks at single modules."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph("raytrain", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # It raises on a circle, and names it.
    assert order.index("raytrain.models.base") < order.index("raytrain.training.trainer")
