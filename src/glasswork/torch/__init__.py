"""The back end of `torch.compile`. PyTorch finds it through an entry point, and all of it is internal.

Dynamo -> AOTAutograd -> graph of ATen operators -partition-> pieces -lowering-> Graph
                                                          \\-> what stays with PyTorch
"""
