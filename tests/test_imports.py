from graphlib import TopologicalSorter

import grimp

PACKAGES = "ilstd_cli", "ilstd_lab", "ilstd", "ilstd_server", "ilstd_proto", "ilstd_core"


def test_no_files_import_each_other_in_a_circle_even_inside_a_function():
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
