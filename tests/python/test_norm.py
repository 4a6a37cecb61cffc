from collections import defaultdict

import numpy as np
import pytest

import siluet
from siluet import Join, Statistics
from siluet._catalog import FUNCTIONS
from support import DTYPES, assert_same, assert_within, exact_swish, normal, with_thread_counts

EPS = 1e-3
SILU = {"activation": "silu", "eps": EPS}


def parameters(channels):
    return 1 + normal(channels, seed=5, scale=0.5), normal(channels, seed=6, scale=0.5)


def first_of_group(a, groups):
    """Each element replaced by the first of its group."""
    grouped = a.reshape(len(a), groups, -1)
    return np.broadcast_to(grouped[..., :1], grouped.shape).reshape(a.shape)


def check(results, grad, x, weight, bias, average, constants=None, join=None, rms=False, groups=0):
    """Against the definitions, in extended precision, with the channels on axis 1.

    `average` replaces each element by the mean of those that share its statistics. With the join
    "add_then_norm", x is the sum. Given `groups`, float64 is allowed the documented 1 + k², where
    the first value of a group is k deviations from its mean.
    """
    y, grad_x, grad_weight, grad_bias = results
    kind = join and join.kind
    grad, x = grad.astype(np.longdouble), x.astype(np.longdouble)
    other = join.other.astype(np.longdouble) if join else 0
    gate, gate_slope = exact_swish(other)
    u = x * gate if kind == "gate_then_norm" else x
    by_channel = (-1,) + (1,) * (x.ndim - 2)
    w, b = weight.reshape(by_channel), bias.reshape(by_channel)
    mean = 0 if rms else average(u)
    variance = average((u - mean) ** 2)
    if constants:
        mean, variance = (c.astype(np.longdouble).reshape(by_channel) for c in constants[:2])
    inverse = 1 / np.sqrt(variance + EPS)
    standard = (u - mean) * inverse
    addend = other if kind == "norm_then_add" else 0
    z = standard * w + b + addend
    gated = {"gate_then_norm": (z, 1), "norm_then_gate": (z * gate, gate)}
    value, slope = gated.get(kind) or exact_swish(z)
    dz = grad * slope
    through_mean = 0 if rms else average(w * dz)
    feedback = 0 if constants else through_mean + standard * average(w * dz * standard)
    du = inverse * (w * dz - feedback)

    # The sizes of the terms, as docs/fused.md states the bounds.
    ulps = 13 if kind in gated else 8
    k = first_of_group(standard, groups) if groups and y.itemsize == 8 and not rms else 0
    size = 1 + np.abs(standard) * (1 + k**2) + np.abs(mean) * inverse
    z_size = np.abs(w) * size + np.abs(b) + np.abs(addend)
    dz_size = np.abs(dz) if kind in gated else np.abs(grad) * (1 + z_size)
    du_size = inverse * (np.abs(w) * dz_size + size * average(np.abs(w) * dz_size * size))
    others = (0, *range(2, x.ndim))
    assert_within(y, value, ulps, z_size * np.abs(gate) if kind == "norm_then_gate" else z_size)
    assert_within(grad_weight, (dz * standard).sum(others), ulps, (dz_size * size).sum(others))
    assert_within(grad_bias, dz.sum(others), ulps, dz_size.sum(others))
    if kind == "norm_then_add":
        assert_within(join.grad_other, dz, ulps, dz_size)
        rounding = np.abs(join.grad_other.astype(np.longdouble) - dz) * (y.itemsize == 2)
        assert_within(grad_x, du, ulps, du_size, slack=rounding * np.abs(w) * inverse)
    elif kind == "add_then_norm":
        grad_sum = 0 if join.grad_sum is None else join.grad_sum.astype(np.longdouble)
        assert_within(grad_x, du + grad_sum, ulps, du_size + np.abs(grad_sum))
    elif kind == "gate_then_norm":
        assert_within(grad_x, du * gate, ulps, du_size * gate)
        assert_within(join.grad_other, du * x * gate_slope, ulps, du_size * x)
    else:
        assert_within(grad_x, du, ulps, du_size)
    if kind == "norm_then_gate":
        assert_within(join.grad_other, grad * z * gate_slope, ulps, grad * z_size)


def over_batch(a):
    return a.mean((0, *range(2, a.ndim)), keepdims=True)


def over_groups(groups):
    def average(a):
        grouped = a.reshape(len(a), groups, -1)
        return np.broadcast_to(grouped.mean(-1, keepdims=True), grouped.shape).reshape(a.shape)

    return average


def channels_last(a):
    return np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1)


def strided(a):
    return np.repeat(a, 2, axis=-1)[..., ::2]


LAYOUTS = [np.asarray, channels_last, strided]
SHAPES = [(2, 1), (300, 33), (5, 1100), (1, 3, 2), (3, 40, 7, 7), (2, 3, 67, 71), (30, 24, 10, 10)]
SHAPES += [(3, 17, 2100), (2, 170, 200)]  # enough blocks of channels for each to stay whole


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_batch_norm_in_training_and_inference(dtype, shape, layout):
    x, grad = layout((normal(shape, float) + 3).astype(dtype)), normal(shape, dtype, 1)
    weight, bias = parameters(shape[1])
    y, statistics = siluet.batch_norm(x, weight, bias, **SILU)
    gradients = siluet.batch_norm_backward(grad, x, statistics, weight, bias, **SILU)
    check((y, *gradients), grad, x, weight, bias, over_batch)

    constants = Statistics(bias, weight**2)
    y = siluet.batch_norm_apply(x, constants, weight, bias, **SILU)
    gradients = siluet.batch_norm_backward(grad, x, constants, weight, bias, **SILU)
    check((y, *gradients), grad, x, weight, bias, over_batch, constants)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        ((1, 1, 1), 1),
        ((5, 6), 3),
        ((2, 12, 5, 7), 4),
        ((9, 4, 2500), 1),
        ((2, 1030, 3), 2),
        ((3, 12, 4100), 6),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_group_norm(dtype, shape, groups, layout):
    x, grad = layout(normal(shape, dtype)), normal(shape, dtype, 1)
    weight, bias = parameters(shape[1])
    y, statistics = siluet.group_norm(x, groups, weight, bias, **SILU)
    gradients = siluet.group_norm_backward(grad, x, statistics, weight, bias, **SILU)
    check((y, *gradients), grad, x, weight, bias, over_groups(groups))


@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (33, 65), (130, 768), (3, 4099)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_layer_norm(dtype, shape):
    x, grad = normal(shape, dtype), normal(shape, dtype, 1)
    weight, bias = parameters(shape[1])
    y, statistics = siluet.layer_norm(x, weight, bias, **SILU)
    gradients = siluet.layer_norm_backward(grad, x, statistics, weight, bias, **SILU)
    check((y, *gradients), grad, x, weight, bias, over_groups(1))


NORMS = {
    "batch": (siluet.batch_norm, siluet.batch_norm_backward),
    "group": (lambda x, **k: siluet.group_norm(x, 2, **k), siluet.group_norm_backward),
    "layer": (siluet.layer_norm, siluet.layer_norm_backward),
    "rms": (siluet.rms_norm, siluet.rms_norm_backward),
}
JOINS = ["norm_then_add", "add_then_norm", "gate_then_norm", "norm_then_gate"]
JOINED_NORMS = [("batch", JOINS[0]), ("group", JOINS[0])]
JOINED_NORMS += [(kind, join) for kind in ("layer", "rms") for join in JOINS]


def new_join(kind, x):
    other, grad_sum = (normal(x.shape, x.dtype, seed) for seed in (2, 3))
    grad_sum = grad_sum if kind == "add_then_norm" else None
    return Join(kind, other, np.empty_like(x), grad_sum, np.empty_like(x))


def train(kind, grad, x, join, **options):
    """The result and the three gradients; and the x that backward took."""
    forward, backward = NORMS[kind]
    y, statistics = forward(x, join=join, **options)
    if join and join.kind == "add_then_norm":
        assert_same(join.sum, x + join.other)
        x = join.sum
    return (y, *backward(grad, x, statistics, join=join, **options)), x


@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (33, 65), (130, 768), (2, 2048), (3, 4099)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("kind", "join_kind"), [("rms", None), *JOINED_NORMS[2:]])
def test_layer_and_rms_norm_with_each_join(kind, join_kind, dtype, shape):
    x, grad = (normal(shape, float) + 1).astype(dtype), normal(shape, dtype, 1)
    weight, bias = parameters(shape[1])
    join = join_kind and new_join(join_kind, x)
    results, x = train(kind, grad, x, join, weight=weight, bias=bias, **SILU)
    check(results, grad, x, weight, bias, over_groups(1), join=join, rms=kind == "rms", groups=1)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 1100), (3, 40, 7, 7), (2, 4, 67, 71), (3, 18, 2100)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["batch", "group"])
def test_batch_and_group_norm_then_add(kind, dtype, shape, layout):
    x, grad = layout(normal(shape, dtype)), normal(shape, dtype, 1)
    weight, bias = parameters(shape[1])
    join = new_join("norm_then_add", x)._replace(grad_other=np.empty(shape, dtype))
    options = {"weight": weight, "bias": bias, **SILU}
    results, _ = train(kind, grad, x, join, **options)
    if kind == "group":
        check(results, grad, x, weight, bias, over_groups(2), join=join, groups=2)
    else:
        check(results, grad, x, weight, bias, over_batch, join=join)
        constants = Statistics(bias, weight**2)
        y = siluet.batch_norm_apply(x, constants, join=join, **options)
        gradients = siluet.batch_norm_backward(grad, x, constants, join=join, **options)
        check((y, *gradients), grad, x, weight, bias, over_batch, constants, join)


def test_rms_norm_gives_the_mean_square():
    y, statistics = siluet.rms_norm([[3.0, 4, 0, 0]], eps=0)
    assert (statistics.mean, statistics.variance) == (0, 6.25)
    np.testing.assert_allclose(y, [[1.2, 1.6, 0, 0]])


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("kind", "join_kind"), JOINED_NORMS)
def test_a_join_with_any_activation_equals_its_steps(kind, join_kind, name):
    forward, backward = NORMS[kind]
    x, grad = normal((4, 6, 50)), normal((4, 6, 50), seed=1)
    join = new_join(join_kind, x)._replace(grad_sum=None)
    (y, grad_x, *_), u = train(kind, grad, x, join, activation=name)
    if join_kind == "gate_then_norm":
        u = siluet.glu(join.other, x, name)
    z, statistics = forward(u)
    if join_kind == "gate_then_norm":
        grad_u = backward(grad, u, statistics)[0]
        expected, (grad_other, grad_u) = z, siluet.glu_backward(grad_u, join.other, x, name)
    else:
        if join_kind == "norm_then_gate":
            expected = siluet.glu(join.other, z, name)
            grad_other, dz = siluet.glu_backward(grad, join.other, z, name)
        else:
            z = z + join.other if join_kind == "norm_then_add" else z
            expected = getattr(siluet, name)(z)
            grad_other = dz = getattr(siluet, f"{name}_backward")(grad, z)
        grad_u = backward(dz, u, statistics)[0]
    assert_same(y, expected)
    assert_same(grad_x, grad_u)
    if join_kind != "add_then_norm":
        assert_same(join.grad_other, grad_other)


@pytest.mark.parametrize("activation", ["identity", "silu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(40, 6, 500), (4, 6, 5000)])
@pytest.mark.parametrize(("kind", "join_kind"), JOINED_NORMS)
def test_a_join_on_threads_and_in_place_changes_no_bit(kind, join_kind, shape, dtype, activation):
    forward, backward = NORMS[kind]
    has_sum = join_kind == "add_then_norm"

    def step(out="new", sum="new", grad_x="new", grad_other="new"):
        """Each argument names the input that this output replaces."""

        def arrays(**given):
            seeds = {"x": 0, "other": 1, "grad": 2}
            named = {name: normal(shape, dtype, seed) for name, seed in seeds.items()} | given
            return defaultdict(lambda: np.zeros(shape, dtype), named)

        a = arrays()
        join = Join(join_kind, a["other"], a.get(sum, a["sum"]))
        y, statistics = forward(a["x"], join=join, out=a[out], activation=activation)
        b = arrays(x=join.sum.copy()) if has_sum else arrays()
        second = b.get(grad_other, b["grad_other"])
        back = Join(join_kind, b["other"], None, b["other"] if has_sum else None, second)
        gradients = backward(
            b["grad"], b["x"], statistics, join=back, out=b[grad_x], activation=activation
        )
        return y, *statistics[:2], *gradients, join.sum if has_sum else second

    expected, on_threads = with_thread_counts(step)
    for results in (
        on_threads,
        step("x", "other", "grad", "other"),
        step("other", "x", "other", "grad"),
        step(grad_x="x"),
    ):
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("kind", ["batch", "group"])
def test_norm_then_add_on_an_array_too_large_for_the_cache(kind, layout):
    forward, backward = NORMS[kind]
    x, grad = (layout(normal((2, 32, 70_000), seed=seed)) for seed in (0, 1))
    join = new_join("norm_then_add", x)
    (y, grad_x, *_), _ = train(kind, grad, x, join, activation="relu")
    z, statistics = forward(x)
    assert_same(y, np.maximum(z + join.other, 0))
    assert_same(join.grad_other, np.where(y > 0, grad, 0))
    assert_same(grad_x, backward(join.grad_other, x, statistics)[0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("join_kind", JOINS)
def test_nan_in_the_second_input_stays_nan_and_in_its_row(join_kind, dtype):
    x = normal((3, 40), dtype)
    join = new_join(join_kind, x)
    join.other[1, 7] = np.nan
    y = siluet.rms_norm(x, activation="relu", join=join)[0].astype(float)
    assert np.isnan(y).sum(1).tolist() == [0, 40 if join_kind.endswith("norm") else 1, 0]


ONES = np.ones((2, 4), np.float32)


@pytest.mark.parametrize(
    ("kind", "join", "error", "cause"),
    [
        ("rms", ONES, TypeError, "join must be a siluet.Join"),
        ("rms", Join("add", ONES), ValueError, "the join is 'add', but must be one of"),
        ("rms", Join("norm_then_gate"), TypeError, "needs its other input"),
        ("rms", Join("norm_then_gate", ONES[0]), ValueError, r"other is \(4,\), x is \(2, 4\)"),
        ("layer", Join("add_then_norm", ONES), TypeError, "sum must be an array of float32"),
        ("batch", Join("gate_then_norm", ONES), ValueError, "this join needs one group"),
        ("group", Join("add_then_norm", ONES, ONES.copy()), ValueError, "but groups is 2"),
    ],
)
def test_a_bad_join_names_its_cause_and_changes_nothing(kind, join, error, cause):
    out = 7 * ONES
    with pytest.raises(error, match=cause):
        NORMS[kind][0](ONES, join=join, out=out)
    assert (out == 7).all()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("kind", NORMS)
def test_any_activation_equals_the_two_steps(kind, name):
    forward, backward = NORMS[kind]
    x, grad = normal((4, 6, 50)), normal((4, 6, 50), seed=1)
    z, statistics = forward(x)
    assert_same(forward(x, activation=name)[0], getattr(siluet, name)(z))
    expected = backward(getattr(siluet, f"{name}_backward")(grad, z), x, statistics)
    for actual, wanted in zip(
        backward(grad, x, statistics, activation=name), expected, strict=True
    ):
        assert_same(actual, wanted)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("shape", [(40, 6, 5000), (2, 4, 300_000), (2, 32, 70_000)])
@pytest.mark.parametrize("kind", NORMS)
def test_threads_and_working_in_place_change_no_bit(kind, shape, layout):
    forward, backward = NORMS[kind]
    x, grad = layout(normal(shape)), layout(normal(shape, seed=1))
    in_place = iter([False, True])

    def step():
        a, b = x.copy("K"), grad.copy("K")
        out_a, out_b = (a, b) if next(in_place) else (None, None)
        y, statistics = forward(a, out=out_a, **SILU)
        return y, *statistics[:2], *backward(b, x, statistics, out=out_b, **SILU)

    for one, many in zip(*with_thread_counts(step), strict=True):
        assert_same(one, many)


def test_the_channels_may_be_on_any_axis():
    x = normal((3, 4, 5, 6))
    for axis in range(4):
        others = tuple(set(range(4)) - {axis})
        np.testing.assert_allclose(siluet.batch_norm(x, axis=axis)[1].variance, x.var(others), 1e-6)
    nhwc, nchw = siluet.group_norm(x, 3, axis=-1)[0], siluet.group_norm(np.moveaxis(x, -1, 1), 3)[0]
    assert_same(np.moveaxis(nhwc, -1, 1), nchw)
    assert nchw.strides == np.moveaxis(x, -1, 1).strides


@pytest.mark.parametrize("shape", [(1000, 1), (2, 1, 500)])
def test_variance_survives_a_large_mean(shape):
    x = np.float32([65535, 65537] * 500).reshape(shape)
    y, statistics = siluet.batch_norm(x, activation="silu")
    assert statistics.variance == 1
    np.testing.assert_allclose(y.ravel()[:2], [-0.2689411, 0.7310539], 3e-7)
    assert siluet.layer_norm(x.ravel())[1].variance == 1


def test_variance_survives_an_outlier_in_first_place():
    x = normal((1_000_000, 1))
    x[0] = 1e4
    np.testing.assert_allclose(siluet.batch_norm_statistics(x).variance, x.var(dtype=float), 1e-6)


def new_running(channels):
    return Statistics(np.zeros(channels, np.float32), np.ones(channels, np.float32))


def test_running_statistics_are_kept_as_pytorch_keeps_them():
    x, running = normal((5, 3), np.float16), new_running(3)
    siluet.batch_norm(x, running=running, momentum=0.03)
    np.testing.assert_allclose(running.mean, 0.03 * x.mean(0, float), 1e-6)
    np.testing.assert_allclose(running.variance, 0.97 + 0.03 * x.var(0, float, ddof=1), 1e-6)


def test_steps_on_two_shards_equal_one_batch():
    x, grad = normal((10, 3, 4), float), normal((10, 3, 4), float, 1)
    running, expected_running = (Statistics(np.zeros(3), np.ones(3)) for _ in range(2))
    y, whole = siluet.batch_norm(x, running=expected_running, **SILU)
    grad_x, *sums = siluet.batch_norm_backward(grad, x, whole, **SILU)

    a, b = siluet.batch_norm_statistics(x[:5]), siluet.batch_norm_statistics(x[5:])
    variance = (a.variance + b.variance) / 2 + (a.mean - b.mean) ** 2 / 4
    both = Statistics((a.mean + b.mean) / 2, variance, a.samples + b.samples)
    siluet.update_running_statistics(running, both)
    _, *others = siluet.batch_norm_backward(grad[5:], x[5:], both, **SILU)
    mine = siluet.batch_norm_backward(
        grad[:5], x[:5], both, all_reduce=lambda s: s + others, **SILU
    )
    np.testing.assert_allclose(running[:2], expected_running[:2])
    np.testing.assert_allclose(siluet.batch_norm_apply(x[:5], both, **SILU), y[:5])
    np.testing.assert_allclose(mine[0], grad_x[:5])
    np.testing.assert_allclose(np.add(mine[1:], others), sums)


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize("shape", [(0, 4), (3, 4, 0)])
def test_empty_input_gives_empty_results_and_zero_gradients(kind, shape):
    forward, backward = NORMS[kind]
    x = np.ones(shape, np.float32)
    y, statistics = forward(x)
    grad_x, grad_weight, grad_bias = backward(x, x, statistics)
    assert y.shape == grad_x.shape == shape
    assert not np.any([grad_weight, grad_bias])


def test_an_empty_batch_leaves_the_running_statistics():
    running = new_running(5)
    siluet.batch_norm(np.ones((0, 5), np.float32), running=running)
    assert_same(np.array(running[:2]), np.array(new_running(5)[:2]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_stays_nan_and_in_its_channel(dtype):
    x, weight = normal((40, 3), dtype), np.ones(3, np.float32)
    x[7, 0] = np.nan
    weight.view(np.uint32)[1] = 0x7FFFFFFF  # the NaN that GPUs make
    y = siluet.batch_norm(x, weight, activation="relu")[0].astype(float)
    assert np.isnan(y).sum(0).tolist() == [40, 40, 0]


@pytest.mark.parametrize("kernel_bias", [None, [1, 2, 3]])
def test_folding_gives_the_same_block(kernel_bias):
    kernel, x = normal((3, 2, 2), float), normal((7, 4), float, 1)
    (weight, bias), running = parameters(3), Statistics([1, -1, 0], [0.5, 2, 4])
    z = x @ kernel.reshape(3, 4).T + (kernel_bias or 0)
    z = (z - running.mean) / np.sqrt(np.add(running.variance, EPS)) * weight + bias
    folded, shift = siluet.fold_batch_norm(kernel, kernel_bias, running, weight, bias, eps=EPS)
    actual = siluet.bias_activation(x @ folded.reshape(3, 4).T, shift, "silu")
    np.testing.assert_allclose(actual, exact_swish(z)[0].astype(float), 1e-12)


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"weight": np.ones(4)}, ValueError, r"weight has shape \(4,\), but needs \(3,\)"),
        ({"eps": -1e-5}, ValueError, "eps is -1e-05"),
        ({"momentum": np.nan}, ValueError, "momentum is nan"),
        ({"eps": None}, TypeError, "eps must be a real number"),
        ({"axis": 2}, ValueError, "axis 2 is out of bounds"),
        ({"x": np.ones((1, 3), "f4"), "out": None}, ValueError, "more than one value a channel"),
        ({"x": np.ones((5, 3), "f4")}, ValueError, "out has shape"),
        (
            {"x": np.ones((2, 3)), "out": None},
            TypeError,
            "running.mean must be an array of float64",
        ),
        ({"x": np.ma.ones((2, 3), "f4")}, TypeError, "mask"),
        ({"activation": "elu", "alpha": np.inf}, ValueError, "alpha is inf"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(options, error, cause):
    out, running = np.full((2, 3), 7, np.float32), new_running(3)
    with pytest.raises(error, match=cause):
        siluet.batch_norm(**{"x": normal((2, 3)), "running": running, "out": out, **options})
    assert (out == 7).all()
    assert_same(np.array(running[:2]), np.array(new_running(3)[:2]))


@pytest.mark.parametrize(("groups", "cause"), [(4, "6 channels do not divide"), (0, "one group")])
def test_groups_must_divide_the_channels(groups, cause):
    with pytest.raises(ValueError, match=cause):
        siluet.group_norm(np.ones((2, 6)), groups)


def test_none_is_not_taken_for_another_kind_of_norm():
    with pytest.raises(TypeError, match="groups must be an integer"):
        siluet.group_norm(np.ones((2, 6)), None)
    with pytest.raises(TypeError, match="statistics must be"):
        siluet.batch_norm_apply(np.ones((2, 6)), None)
