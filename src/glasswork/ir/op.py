"""The primitives. Each comment gives the inputs, the attributes, and what is not plain from the name."""

from enum import StrEnum, auto


class Op(StrEnum):
    # Sources
    INPUT = auto()  # name, type: differs from call to call
    WEIGHT = auto()  # name, type: known at load, but not to the compiler
    CONSTANT = auto()  # bits, type: a scalar or a small tensor
    INDEX = auto()  # value: a Dim, as an i64 scalar
    IOTA = auto()  # size: 0, 1, 2... as i64

    # Elementwise. Operands have one shape, or are scalars. NaN and infinities behave as in NumPy.
    NEG = auto()
    ABS = auto()
    NOT = auto()  # logical on bool and bitwise on integers, as are AND, OR and XOR
    SQRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    ATAN = auto()
    TANH = auto()
    ERF = auto()
    FLOOR = auto()
    CEIL = auto()
    TRUNC = auto()
    ROUND = auto()  # halves go to the even neighbour
    ADD = auto()  # integers wrap
    SUB = auto()
    MUL = auto()
    DIV = auto()  # integers round toward zero, and give 0 for a divisor of 0
    REM = auto()  # has the sign of the dividend, like C's fmod; 0 for an integer divisor of 0
    POW = auto()  # on integers a negative power rounds toward zero, and 0 to one gives 0
    MAX = auto()
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()  # a count that is negative or past the width shifts everything out
    SHR = auto()  # arithmetic on signed types
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    FMA = auto()  # a, b, c: a*b + c, rounded once or twice as the target prefers
    SELECT = auto()  # condition, a, b
    CAST = auto()  # x; dtype: floats become integers toward zero, saturating, and NaN becomes 0
    BITCAST = auto()  # x; dtype: of the same width

    # Movement
    RESHAPE = auto()  # x; shape
    PERMUTE = auto()  # x; order
    EXPAND = auto()  # x; shape: of the same rank, repeating axes of extent 1
    SLICE = auto()  # x; starts, sizes, steps: one of each per axis, steps positive
    FLIP = auto()  # x; axes
    WINDOW = auto()  # x; axes, sizes, strides, dilations: each axis counts windows, and taps are appended
    PAD = auto()  # x, scalar fill; widths: (before, after) per axis, none negative
    CONCAT = auto()  # parts...; axis
    GATHER = auto()  # table, indices...; axis: table[:, ..., i, j] from `axis` on; negatives count back
    # table, updates, indices...; axis, kind: the mirror of GATHER. `kind` is a reduction's, or UPDATE to
    # replace. Updates go in one by one, in the indices' row-major order, and round to the table's type.
    SCATTER = auto()
    UPDATE = auto()  # base, part; starts: `base` with a box of the same rank replaced
    ARGSORT = auto()  # x; axis, descending: i64, stable either way; NaN is the greatest, and -0.0 equals 0.0

    # Reductions. `kind` is add, mul, max or min. Half-precision types accumulate in float32.
    REDUCE = auto()  # x; kind, axes: the axes are dropped
    # a, b; spec: an einsum such as "mk,kn->mn", with no letter twice in one operand. With a `dtype`, the
    # operands are integers of any types, and are widened to that before they are multiplied.
    CONTRACT = auto()
    SCAN = auto()  # x; kind, axis: inclusive
    # x; axis, rows, name: each element along the axis becomes the sum of all of them, weighted by a row of a
    # small matrix. One with a weight of 0 is not read, even if it is NaN. `name` is its role in its layer.
    MIX = auto()
    # fast, failed, exact: `exact` if the scalar `failed` is true, and else `fast`. It is expected to be
    # false, and then no time is spent on `exact`.
    FALLBACK = auto()

    CUSTOM = auto()  # any inputs; name, type: a Python function, which is found by its name when it is run
    # x; source, device: the same elements, on `device`. `x` is computed on `source`, or is mapped from a file
    # if that is "file". What reads the result is computed on `device`.
    COPY = auto()

    # Identities that only differentiation sees. They are gone before a graph is scheduled.
    MARK = auto()  # x; name: tells apart values that are equal, and so would be one node
    STOP_GRADIENT = auto()  # x

    # Only inside kernels
    LOAD = auto()  # optionally an i64 offset that comes from data; buffer, index, dtype
    CHECK = auto()  # index; extent, code: the index counted from the front; out of range, the kernel fails
    VALUE = auto()  # name, type: a value that a statement has bound, such as an accumulator
    PICK = auto()  # options...; index: the option with that number. The others need not be computed
    SHUFFLE = auto()  # a, b; picks: lanes of the two vectors laid end to end
    # total, a, b; elements, nibbles, halves: `total` plus the products of two words' elements, which have the
    # two types in `elements`, the first in the lowest bits. `nibbles` numbers a word whose bytes are below
    # 16. With `halves`, the total is two sums of 16 bits, and each product is added to either one.
    DOT = auto()


ROUNDINGS = frozenset({Op.FLOOR, Op.CEIL, Op.TRUNC, Op.ROUND})
FLOAT_FUNCTIONS = ROUNDINGS | {
    Op.SQRT,
    Op.EXP,
    Op.EXPM1,
    Op.LOG,
    Op.LOG1P,
    Op.SIN,
    Op.COS,
    Op.ATAN,
    Op.TANH,
    Op.ERF,
}
ARITHMETIC = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.REM, Op.POW})
COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE})
COMMUTATIVE = frozenset({Op.ADD, Op.MUL, Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE})
UNARY = FLOAT_FUNCTIONS | {Op.NEG, Op.ABS, Op.NOT}
BINARY = ARITHMETIC | COMPARISONS | {Op.MAX, Op.MIN, Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR}
ELEMENTWISE = UNARY | BINARY | {Op.FMA, Op.SELECT, Op.CAST, Op.BITCAST}
# Each element of a view is one element of its input, found by an index map.
VIEWS = frozenset({Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SLICE, Op.FLIP, Op.WINDOW})
PARAMETERS = frozenset({Op.INPUT, Op.WEIGHT})
MARKS = frozenset({Op.MARK, Op.STOP_GRADIENT})
KERNEL_ONLY = frozenset({Op.LOAD, Op.CHECK, Op.VALUE, Op.PICK, Op.SHUFFLE, Op.DOT})
REDUCTION_KINDS = frozenset({Op.ADD, Op.MUL, Op.MAX, Op.MIN})
