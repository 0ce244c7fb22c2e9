"""The lazy Tensor, and the functions and transformations on it. `api` lists what users see.

    Tensor -holds-> Value -made by-> Operation -applies-> Recipe -is a graph of-> Node

A Tensor is a name that can be assigned to, and a Value never changes. A `Tape` puts the operations behind
some values in order, and joins their recipes into one, which is then compiled, or differentiated.
"""

import sys

from glasswork.tensor import api
from glasswork.tensor.ops.indexing import get_item, set_item
from glasswork.tensor.tensor import functions

functions.update(vars(api), get_item=get_item, set_item=set_item)

# A pickled network names functions such as `relu` by their modules, which in version 0.1 lay right here.
_MOVED = ("elementwise", "indexing", "logic", "manipulation", "neural", "products", "searching", "statistics")
for _name in _MOVED:
    sys.modules[f"{__name__}.{_name}"] = api
