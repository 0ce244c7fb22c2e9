"""The lazy Tensor, and the functions and transformations on it. `api` lists what users see.

    Tensor -holds-> Value -made by-> Operation -applies-> Recipe -is a graph of-> Node

A Tensor is a name that can be assigned to, and a Value never changes. A `Tape` puts the operations behind
some values in order, and joins their recipes into one, which is then compiled, or differentiated.
"""
