"""`OrtValue` and `IOBinding`. Where ONNX Runtime can, it passes the same test."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import glasswork as gw
import glasswork.onnx as ort
from glasswork.errors import DeviceError, DTypeError, InputError, ShapeError
from glasswork.trace.reader import read_trace
from tests.support.onnx_text import parsed

MODEL = parsed("m (float[n, 3] x) => (float[n, 3] y, int64[2] s) { y = Neg(x) \n s = Shape(x) }")
BOTH = pytest.mark.parametrize("module", [onnxruntime, ort], ids=["onnxruntime", "glasswork"])


def numbers():
    return np.arange(6, dtype=np.float32).reshape(2, 3)


def bound(module, **keywords):
    session = module.InferenceSession(MODEL.SerializeToString(), **keywords)
    return session, session.io_binding()


@BOTH
def test_a_value_describes_and_shares_its_array(module):
    value = module.OrtValue.ortvalue_from_numpy(array := numbers())
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.is_tensor(), value.tensor_size_in_bytes()) == ("cpu", True, 24)
    assert value.data_ptr() == array.ctypes.data
    value.update_inplace(-numbers())
    assert array.tolist() == np.from_dlpack(value).tolist() == (-numbers()).tolist()
    (result,) = bound(module)[0].run_with_ort_values(["y"], {"x": value})
    assert result.numpy().tolist() == numbers().tolist()


@BOTH
def test_a_value_takes_a_dlpack_capsule(module):
    array = numbers()
    assert module.OrtValue.from_dlpack(array.__dlpack__()).data_ptr() == array.ctypes.data


def test_what_cannot_be_a_buffer_is_refused():
    with pytest.raises(DTypeError, match="no tensors of type str"):
        ort.OrtValue.ortvalue_from_numpy(np.array(["text"]))
    (session, binding), frozen = bound(ort, device="reference"), numbers()
    with pytest.raises(InputError, match="output 'y' is bound to a ndarray, not to an OrtValue"):
        binding.bind_ortvalue_output("y", numbers())
    frozen.flags.writeable = False
    binding.bind_cpu_input("x", numbers())
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(frozen))
    with pytest.raises(InputError, match="output 'y': a buffer that is read-only"):
        session.run_with_iobinding(binding)


def test_a_value_takes_the_types_of_onnx():
    bits = np.float32([1.5]).astype(ml_dtypes.bfloat16).view(np.uint16)
    value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    assert (value.data_type(), float(value.numpy()[0])) == ("tensor(bfloat16)", 1.5)
    value = ort.OrtValue.ortvalue_from_shape_and_type([], TensorProto.FLOAT8E4M3FN)
    assert (value.data_type(), value.shape()) == ("tensor(float8e4m3fn)", [])


@BOTH
def test_each_run_reads_and_fills_the_bound_addresses(module):
    (session, binding), x, y = bound(module), numbers(), np.zeros(6, np.float32)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("s")
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, x.shape, y.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert y.tolist() == (-x).ravel().tolist()
    shape, copy = binding.copy_outputs_to_cpu()
    assert (shape.tolist(), copy.tolist()) == ([2, 3], (-x).tolist())
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


def test_copied_outputs_outlast_the_next_run_and_a_buffer_may_be_both_input_and_output():
    (session, binding), value = bound(ort), ort.OrtValue.ortvalue_from_numpy(numbers())
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    (first,) = binding.copy_outputs_to_cpu()
    session.run_with_iobinding(binding)
    assert (first.tolist(), value.numpy().tolist()) == ((-numbers()).tolist(), numbers().tolist())


def test_an_empty_input_needs_no_address():
    session, binding = bound(ort, device="reference")
    binding.bind_input("x", "cpu", 0, np.float32, (0, 3), 0)
    binding.bind_output("s")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == [0, 3]


@pytest.mark.parametrize(
    ("buffer", "error", "message"),
    [
        (np.zeros((3, 2), np.float32), ShapeError, r"output 'y': it has the shape \[2, 3\]"),
        (np.zeros((2, 3), np.int8), DTypeError, "output 'y': a buffer of type int8"),
    ],
)
def test_a_buffer_that_does_not_fit_is_left_alone(buffer, error, message):
    session, binding = bound(ort)
    binding.bind_cpu_input("x", numbers())
    binding.bind_output("y", "cpu", 0, buffer.dtype, buffer.shape, buffer.ctypes.data)
    with pytest.raises(error, match=message):
        session.run_with_iobinding(binding)
    assert not buffer.any()


def test_a_binding_that_cannot_work_is_refused():
    session, binding = bound(ort)
    with pytest.raises(InputError, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(InputError, match="address 0"):
        binding.bind_input("x", "cpu", 0, np.float32, (2, 3), 0)
    with pytest.raises(DeviceError, match="'dml'"):
        binding.bind_output("y", "dml")


def test_buffers_on_cuda_are_read_and_filled(gpu):
    if not gpu.startswith("cuda"):
        pytest.skip("ONNX Runtime has no provider for this kind of GPU")
    session, binding = bound(ort, providers=["CPUExecutionProvider"])
    session.set_providers(ort.get_available_providers())
    assert session.get_provider_options()["CUDAExecutionProvider"] == {"device_id": "0"}
    x, y = (ort.OrtValue.ortvalue_from_numpy(numbers(), "cuda") for _ in range(2))
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape(), y.data_ptr())
    binding.bind_output("s", "cuda")
    session.run_with_iobinding(binding)
    shape = binding.get_outputs()[1]
    assert y.numpy().tolist() == (-numbers()).tolist()
    assert (shape.device_name(), shape.numpy().tolist()) == ("cuda", [2, 3])


def test_values_on_the_sessions_gpu_never_visit_the_host(gpu, tmp_path):
    if not gpu.startswith("cuda"):
        pytest.skip("ONNX Runtime has no provider for this kind of GPU")
    session, binding = bound(ort, providers=["CUDAExecutionProvider"])
    whole = ort.OrtValue.ortvalue_from_numpy(np.arange(-1, 6, dtype=np.float32), "cuda")
    binding.bind_input("x", "cuda", 0, np.float32, [2, 3], whole.data_ptr() + 4)  # which is not aligned
    results = []
    with gw.record(tmp_path / "run.gwtrace"):
        for _ in range(3):
            binding.bind_output("y", "cuda")
            session.run_with_iobinding(binding)
            results += binding.get_outputs()
            binding.bind_ortvalue_input("x", results[-1])
    runs = [run for each in read_trace(tmp_path / "run.gwtrace").compilations for run in each.runs]
    assert [run.transfers for run in runs] == [()] * 3
    assert [x.numpy().tolist() for x in results] == [(sign * numbers()).tolist() for sign in (-1, 1, -1)]
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(numbers().astype(np.int32), "cuda"))
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == (-numbers()).tolist()
