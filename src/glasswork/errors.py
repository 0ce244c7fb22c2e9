"""The errors that a user can cause. Each is an `Error`, and also the fitting built-in."""


class Error(Exception):
    """The base of every error that a user can cause."""


class ModelError(Error, ValueError):
    """A model is damaged, or contradicts itself."""


class MissingFileError(Error, FileNotFoundError):
    """A file, or a model on the hub, is not there."""


class UnsupportedError(Error, NotImplementedError):
    """A valid model needs something that Glasswork lacks."""


class ArgumentError(Error):
    """The base of the errors about what a call was given: its names, shapes, types and indices."""


class ShapeError(ArgumentError, ValueError):
    """Shapes do not fit an operation, or a model's inputs."""


class DTypeError(ArgumentError, TypeError):
    """Element types do not fit an operation, or a model's inputs."""


class InputError(ArgumentError, ValueError):
    """An input is missing, unknown or unreadable."""


class BoundsError(ArgumentError, IndexError):
    """An index in the data is outside its table."""


class DeviceError(Error, ValueError):
    """There is no such device, its driver fails, or tensors that must be on one device are on two."""


class SharingError(Error, ValueError, BufferError):
    """`copy=False` was asked of elements that lie on another device."""


class TraceError(Error, RuntimeError):
    """A jitted function does something that cannot be traced, such as reading a tensor's elements."""


class TraceFileError(Error, ValueError):
    """A file is not a trace, is damaged, or is from a newer version."""


class OptionError(Error, ValueError):
    """An option has a value that it cannot take."""


class TacticsError(Error, ValueError):
    """A tactics file cannot be read or followed."""


class StrictError(Error, RuntimeError):
    """Something happened that the `strict` option forbids."""


class InconclusiveError(Error, RuntimeError):
    """A search for the cause of a failure cannot go on: its test is flaky, or passes nothing."""


class OutOfMemoryError(Error, MemoryError):
    """A plan needs more memory than there is."""


class GlassworkWarning(UserWarning):
    """Something went differently than asked, and the result is still right."""
