"""The rules that `glasswork.graph.gradients` lists.

Each takes a node, its cotangent `g` and the number `k` of an input, and gives that input's cotangent.
It is called only where both the node and that input are floats.
"""
