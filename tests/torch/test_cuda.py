"""What only a GPU can show: streams, graphs and very large arrays."""

import torch

import siluet.torch as st
from checks import leaves, value_and_gradients


def block(x):
    y = st.batch_norm_act(x, None, None, training=True)
    return st.swiglu(y, st.gelu(x))


def test_kernels_run_on_the_current_stream_without_synchronizing(gpu):
    x = torch.randn(8, 16, 32, 32, device=gpu)
    expected = value_and_gradients(block, leaves(x + 1), x)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        value_and_gradients(block, leaves(x + 2), x)  # fills this stream's pool of memory
        torch.cuda._sleep(1_000_000_000)
        actual = value_and_gradients(block, leaves(x + 1), x)
        assert not stream.query()
    stream.synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_graph_replays_with_a_fresh_mask(gpu):
    def step():
        return block(x), *value_and_gradients(st.dropout, leaves(torch.ones_like(x)), x)

    x = torch.randn(8, 16, 32, 32, device=gpu)
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, mask, grad = step()
    graph.replay()
    first_mask = mask.clone()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y, block(x), rtol=0, atol=0)
    torch.testing.assert_close(grad, mask * x, rtol=0, atol=0)
    assert 0.49 < (mask == first_mask).float().mean() < 0.51


def test_offsets_pass_thirty_two_bits(gpu):
    x = torch.zeros(131073, 32768, dtype=torch.float16, device=gpu)
    x[-1, -1] = 2
    assert st.silu(x)[-1, -1] == 1.76171875
    assert st.swiglu(*x.chunk(2, 1)[::-1], up_offset=1.0)[-1, -1] == 1.76171875
    for view in (x, x.view(131073, 1, 32768)):
        y = st.batch_norm_act(view, None, None, training=True, activation="relu").flatten()
        assert y[-1] > 100
        assert y[-2] == y[0] == 0
        del y
