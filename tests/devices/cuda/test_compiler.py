import pytest

from glasswork.devices.cuda import compiler
from glasswork.devices.cuda.bindings import bindings
from glasswork.errors import DeviceError

KERNEL = 'extern "C" __global__ void k(float *x) { x[0] = x[1] * x[2] + x[3] / x[4] + sqrtf(x[5]); }'


def test_a_cubin_is_made_without_a_gpu():
    cubin = compiler.compile_cubin(KERNEL, "sm_90")
    assert cubin.binary.startswith(b"\x7fELF")
    assert "entry function 'k' for 'sm_90'" in cubin.log


@pytest.mark.parametrize(("version", "has_cache"), [((12, 8), False), ((12, 9), True), ((13, 0), True)])
def test_the_cache_of_nvrtc_is_off_where_there_is_one(monkeypatch, version, has_cache):
    calls = {}
    monkeypatch.setattr(compiler, "nvrtc_version", lambda: version)
    monkeypatch.setattr(compiler, "nvrtc", lambda name, *arguments: calls.update({name: arguments}) or 0)
    compiler.compile_cubin(KERNEL, "sm_90")
    assert (b"--no-cache" in calls["nvrtcCompileProgram"][-1]) == has_cache


def test_nothing_is_fused_flushed_or_approximated(monkeypatch):
    fetch = compiler._fetch
    monkeypatch.setattr(compiler, "_fetch", lambda program, x: fetch(program, "PTX" if x == "CUBIN" else x))
    ptx = compiler.compile_cubin(KERNEL, "sm_90").binary.decode()
    assert [x for x in ("mul.rn.f32", "add.rn.f32", "div.rn.f32", "sqrt.rn.f32") if x not in ptx] == []


def test_a_refused_source_gives_the_log():
    with pytest.raises(RuntimeError, match=r'(?s)NVRTC_ERROR_COMPILATION.*"nothing" is undefined'):
        compiler.compile_cubin(KERNEL.replace("x[5]", "nothing"), "sm_90")


@pytest.mark.parametrize(
    "name", ["CreateProgram", "GetCUBINSize", "GetCUBIN", "GetProgramLog", "DestroyProgram"]
)
def test_a_call_that_fails_is_named(monkeypatch, name):
    nvrtc = bindings("nvrtc")
    monkeypatch.setattr(nvrtc, f"nvrtc{name}", lambda *_: (nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_INPUT,))
    with pytest.raises(DeviceError, match=f"nvrtc{name} failed with NVRTC_ERROR_INVALID_INPUT"):
        compiler.compile_cubin("", "sm_90")


def test_a_gpu_gets_the_newest_architecture_that_it_runs():
    capabilities = [(9, 0), (8, 6), (9, 9), (3, 0), (99, 0)]
    assert [compiler.architecture(*x) for x in capabilities] == ["sm_90", "sm_86", "sm_90", None, None]
