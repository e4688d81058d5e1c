"""Python on the simulated GPU, which only a fresh process can be given."""

import os
from pathlib import Path

import pytest
from test_process import in_fresh_python


@pytest.fixture(autouse=True)
def helpers_and_gpu(simulated_gpu, monkeypatch):
    here = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{here}:{here.parent}", prepend=":")


def test_cuda_tensors_go_in_and_out_in_order():
    in_fresh_python("""
        import pytest
        from cuda_tensor import CudaTensor
        pixels = np.random.default_rng(0).integers(0, 256, (3, 50, 60), np.uint8)
        expected = tw.asarray(pixels, axes="cyx").rotate(20).gamma(2).numpy()
        for device in ("cpu", "cuda"):
            given, out = CudaTensor(pixels), CudaTensor(np.zeros_like(expected))
            lazy = tw.asarray(given, axes="cyx").rotate(20).gamma(2)
            assert lazy.numpy(out, device=device, device_memory="64M") is out
            np.testing.assert_array_equal(out.numpy(), expected)
        np.testing.assert_array_equal(tw.asarray(out).numpy(), expected)
        with pytest.raises(ValueError, match="shares memory"):
            tw.asarray(out).flip("x").numpy(out)
        with pytest.raises(TypeError, match="dtype"):
            tw.asarray(CudaTensor(np.zeros((4, 4))))
    """)


@pytest.mark.parametrize(
    "case", [(0, 2, True), pytest.param((1, 3, False), marks=pytest.mark.slow)]
)
def test_gradients_of_random_networks_meet_the_promise(case):
    in_fresh_python(f"""
        import torch
        from tilewise.torch import Streamed
        from torch_networks import assert_results, random_module, reference_of, results_of
        seed, rank, smooth = {case}
        module, shape = random_module(seed, rank, smooth)
        image = torch.randn(shape, generator=torch.Generator().manual_seed(0))[..., :40]
        expected = reference_of(module, image)
        streamed = Streamed(module, device="cuda", objective="memory" if smooth else "speed")
        assert_results(results_of(module, image, streamed), expected, smooth)
    """)


@pytest.mark.skipif(not os.environ.get("TILEWISE_TEST_GPU"), reason="needs a real GPU")
def test_pytorch_may_still_be_writing_a_tensor_on_any_stream():
    in_fresh_python("""
        import torch
        pixels = np.random.default_rng(0).integers(0, 256, (900, 700, 3), np.uint8)
        expected = tw.asarray(pixels).rotate(20).numpy()
        source = torch.from_numpy(pixels).cuda()
        given, out = torch.zeros_like(source), torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
            given.copy_(source)
            tw.asarray(given).rotate(20).numpy(out, device="cuda")
        np.testing.assert_array_equal(out.cpu().numpy(), expected)
    """)
