"""Tests every kernel against PyTorch's attention, and tests how a kernel is chosen."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax._src.cudnn import fused_attention_stablehlo as cudnn

from swm_jax import SwmError
from swm_jax.models.backbones import SHAPES
from swm_jax.models.qwen import attention, network
from swm_jax.models.qwen.attention import trie_attention
from swm_jax.models.qwen.packing import Layout, Rows, pack
from swm_jax.models.qwen.sharding import BY_ROW, make_mesh
from swm_jax.models.qwen.trial import reference, trial_row
from swm_jax.training.compiling import full_batch
from swm_jax.training.config_files import load_config
from swm_jax.training.step import make_blueprint, make_learner
from tests.helpers import assert_close

PLATFORM = jax.default_backend()
ARCH = SHAPES["Qwen/Qwen3-0.6B"]
on_a_cpu = pytest.mark.skipif(PLATFORM != "cpu", reason="it stands in for an accelerator")


def forest(length, states, mesh):
    """Returns a row for each device, with a tree of three prompts for each length in `states`."""
    rng = np.random.default_rng(0)

    def row():
        roots = [rng.integers(0, 1000, size, np.int32) for size in states]
        prompts = [
            np.append(root, rng.integers(0, 1000, rng.integers(1, 40), np.int32))
            for root in roots
            for _ in range(3)
        ]
        return pack(prompts, Layout(1, (length,))).rows

    return jax.tree.map(lambda *rows: np.concatenate(rows), *(row() for _ in range(mesh.size)))


def inputs(rows, dtype):
    rng = np.random.default_rng(1)
    q, cotangent = rng.normal(size=(2, *rows.end.shape, 2, 3, 64)).astype(dtype)
    k, v = rng.normal(size=(2, *rows.end.shape, 2, 64)).astype(dtype)
    return q, k, v, cotangent


def ours(kernel, mesh, end, q, k, v, cotangent):
    @jax.jit
    def run(end, cotangent, *qkv):
        mixed, backward = jax.vjp(partial(trie_attention, end=end, kernel=kernel), *qkv)
        return mixed, *backward(cotangent)

    with jax.set_mesh(mesh):
        results = run(*jax.device_put((end, cotangent, q, k, v), BY_ROW))
    return [np.asarray(result, np.float32) for result in results]


def theirs(position, *arrays):
    """Attends in PyTorch, with a mask built from depths: a token sees itself and its ancestors."""
    mask = np.zeros((*position.shape, position.shape[1]), bool)
    for visible, depths in zip(mask, position, strict=True):
        path = []
        for i, depth in enumerate(depths):
            path[depth:] = [i]
            visible[i, path] = True
    *qkv, cotangent = (torch.tensor(np.float32(x), requires_grad=True) for x in arrays)
    heads = [x.flatten(2, -2).transpose(1, 2) for x in qkv]
    mixed = torch.nn.functional.scaled_dot_product_attention(
        *heads, torch.tensor(mask)[:, None], enable_gqa=True
    )
    mixed = mixed.transpose(1, 2).reshape(cotangent.shape)
    return mixed.detach(), *torch.autograd.grad(mixed, qkv, cotangent)


@pytest.mark.parametrize(
    ("length", "states", "dtype", "tolerance"),
    [
        (333, (90, 1), np.float32, 1e-5),  # The length is odd, so the last block is padded.
        (2048, (1300, 200, 130), np.float32, 1e-5),  # This reaches every size in KEY_COUNTS.
        (512, (150, 120), jnp.bfloat16, 3e-2),
    ],
)
@pytest.mark.parametrize("kernel", ["xla", "splash", "cudnn", "cudnn's arguments"])
def test_values_and_gradients(monkeypatch, kernel, length, states, dtype, tolerance):
    if kernel == "cudnn" and PLATFORM != "gpu":
        pytest.skip("cuDNN needs a GPU")
    if kernel != "xla" and PLATFORM != "cpu":  # On an accelerator, these kernels support only bf16.
        dtype, tolerance = jnp.bfloat16, 3e-2
    if kernel == "cudnn's arguments":  # JAX's XLA implementation takes the same arguments.
        call = jax.nn.dot_product_attention
        monkeypatch.setattr(
            jax.nn, call.__name__, lambda *a, **k: call(*a, **k | {"implementation": "xla"})
        )
        kernel = "cudnn"
    mesh = make_mesh()
    rows = forest(length, states, mesh)
    arrays = inputs(rows, dtype)
    results = ours(kernel, mesh, rows.end, *arrays), theirs(rows.position, *arrays)
    for name, actual, expected in zip(("values", "dq", "dk", "dv"), *results, strict=True):
        assert_close(actual, expected, tolerance, name)


def test_xla_never_reads_the_distant_masked_part_of_a_row():
    mesh = make_mesh(devices=jax.devices()[:1])
    rows = forest(2048, [200] * 6, mesh)
    q, k, v, cotangent = inputs(rows, np.float32)
    v[:, :128] = np.nan  # If these values were read, even a weight of 0 would give NaN.
    for result in ours("xla", mesh, rows.end, q, k, v, cotangent):
        assert np.isfinite(result[:, 640:1280]).all()


def lowered_8b_step(monkeypatch, kernel, platform, dtype="bfloat16"):
    monkeypatch.setattr(network, "choose_kernel", lambda *_: kernel)
    config, mesh = load_config("wm_8b", {"network.dtype": dtype}), make_mesh()
    learner = make_learner(config, make_blueprint(config), mesh, 1, {})
    with jax.set_mesh(mesh):
        (accumulate, *arguments), _ = learner._calls(full_batch(config, mesh))
        return accumulate.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


@on_a_cpu
def test_the_8b_step_lowers_for_cuda_with_cudnn(monkeypatch):
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
    text = lowered_8b_step(monkeypatch, "cudnn", "cuda")
    calls = re.findall(r'custom_call @"?(__cudnn\$\w+)(.*)', text)
    names = {name for name, _ in calls}
    assert names == {"__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"}
    # Each call takes one device's row, keys that are not repeated for each head, and a single mask
    # for all heads.
    for _, call in calls:
        assert "CAUSAL" in call
        assert "(tensor<1x4096x32x128xbf16>, tensor<1x4096x8x128xbf16>" in call
        assert "tensor<1x1x4096x4096xbf16>" in call


@on_a_cpu
def test_the_8b_step_lowers_for_a_tpu_with_splash(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    text = lowered_8b_step(monkeypatch, "splash", "tpu")
    assert set(re.findall(r'kernel_name = "splash_mha_(\w+?)_', text)) == {"fwd", "dq", "dkv"}


def test_no_fp32_product_is_left_for_an_accelerator_to_round(monkeypatch):
    text = lowered_8b_step(monkeypatch, "xla", "cuda", "float32")
    products = re.findall("stablehlo.dot_general.*", text)
    assert len(products) > 50
    assert all("HIGHEST, HIGHEST" in product for product in products)


@pytest.fixture
def choose(monkeypatch):
    """Returns a function that chooses a kernel as if `native` were this platform's own."""

    def run(native, dtype=jnp.bfloat16, lengths=(256,)):
        monkeypatch.setattr(attention, "NATIVE", {PLATFORM: native})
        return attention.choose_kernel(ARCH, dtype, make_mesh(), lengths)

    attention._tried.cache_clear()
    yield run
    attention._tried.cache_clear()


def test_each_platform_gets_its_own_kernel():
    expected = {"cpu": "xla", "gpu": "cudnn", "tpu": "splash"}[PLATFORM]
    assert attention.choose_kernel(ARCH, jnp.bfloat16, make_mesh()) == expected


def test_a_kernel_that_passes_its_trial_is_used_and_named_once(choose, caplog):
    assert choose("splash") == choose("splash") == "splash"
    assert caplog.messages == ["Attention uses splash."]


def test_a_kernel_that_refuses_falls_back_and_says_why(choose, caplog, monkeypatch):
    assert choose("splash", jnp.float32) == "xla"
    assert not caplog.text
    monkeypatch.setenv("SWM_ATTENTION", "cudnn")
    assert choose("xla", jnp.float32) == "xla"
    assert re.search("falls back to XLA, as cudnn failed here: .*(cuDNN|fp16)", caplog.text)


def test_a_kernel_that_ignores_the_mask_falls_back(choose, caplog, monkeypatch):
    def causal(q, k, v, end):
        return attention._KERNELS["xla"](q, k, v, jnp.full_like(end, len(end)))

    monkeypatch.setitem(attention._KERNELS, "cudnn", causal)
    assert choose("cudnn") == "xla"
    assert "on 256 tokens, its values differ" in caplog.text


def test_a_kernel_that_refuses_only_long_rows_falls_back_for_them(choose, caplog, monkeypatch):
    def short_only(q, k, v, end):
        if len(end) > 256:
            raise NotImplementedError("Unsupported sequence length")
        return attention._KERNELS["xla"](q, k, v, end)

    monkeypatch.setitem(attention._KERNELS, "cudnn", short_only)
    assert choose("cudnn") == "cudnn"
    assert choose("cudnn", lengths=(256, 384)) == "xla"
    assert "on 384 tokens, it did not run (Unsupported sequence length)" in caplog.text


def test_a_kernel_with_right_values_and_a_wrong_gradient_falls_back(choose, caplog, monkeypatch):
    def no_gradient_for_v(q, k, v, end):
        return attention._KERNELS["xla"](q, k, jax.lax.stop_gradient(v), end)

    monkeypatch.setitem(attention._KERNELS, "cudnn", no_gradient_for_v)
    assert choose("cudnn") == "xla"
    assert "its gradients of v differ" in caplog.text


@pytest.mark.parametrize("length", [3, 333])
def test_the_trials_reference_agrees_with_pytorch(length):
    spans, end = trial_row(length)
    position = np.concatenate([len(prefix) + np.arange(len(own)) for prefix, own in spans])
    arrays = inputs(Rows(None, position[None], end[None], None), np.float32)
    expected = theirs(position[None], *arrays)
    for actual, (right,) in zip(reference(spans, *(x[0] for x in arrays)), expected, strict=True):
        np.testing.assert_allclose(actual, right, atol=2e-5)


def test_hosts_with_different_kernels_stop(monkeypatch):
    attention.check_hosts_agree("cudnn")
    monkeypatch.setattr(attention.hosts, "from_every_host", lambda value: np.array([value, 0]))
    with pytest.raises(SwmError, match="SWM_ATTENTION=xla"):
        attention.check_hosts_agree("cudnn")


def test_the_user_can_name_the_kernel(choose, monkeypatch):
    monkeypatch.setenv("SWM_ATTENTION", "XLA ")
    assert choose("splash") == "xla"
    monkeypatch.setenv("SWM_ATTENTION", "flash")
    with pytest.raises(SwmError, match=r"SWM_ATTENTION: 'flash'.*xla, cudnn, splash"):
        choose("splash")
