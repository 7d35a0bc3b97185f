"""Recurrent and transformer layers, sampling, embeddings, losses and gradients match eager."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, export_to_file
from import_checks import INF, NAN, check, exported, rand, seed  # noqa: F401
from torch import nn

aten = torch.ops.aten


class Together(nn.Module):
    """Calls `function` with the modules and then the inputs."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)
        self.eval()

    def forward(self, *args):
        return self.function(*self.parts, *args)


def check_module(module, *args):
    assert_same(geartrain.load(export_to_file(module, args))(*args), module(*args))


def test_recurrent_layers():
    def function(lstm, projected, gru, tanh, relu, x, h, c):
        return lstm(x, (h, c)), projected(x), gru(x, h[:2]), tanh(x[0]), relu(x)

    layers = (
        nn.LSTM(4, 5, 2, bidirectional=True, dropout=0.5),
        nn.LSTM(4, 5, 2, bias=False, batch_first=True, proj_size=3),
        nn.GRU(4, 5, bidirectional=True),
        nn.RNN(4, 3, 2),
        nn.RNN(4, 3, nonlinearity="relu", bias=False, batch_first=True),
    )
    check_module(Together(function, *layers), rand(3, 2, 4), rand(4, 2, 5), rand(4, 2, 5))


def test_recurrent_cells():
    def function(lstm, gru, tanh, relu, x, h):
        return lstm(x, (h, -h)), gru(x, h), tanh(x[0]), relu(x, h)

    cells = nn.LSTMCell(4, 3), nn.GRUCell(4, 3), nn.RNNCell(4, 3), nn.RNNCell(4, 3, False, "relu")
    check_module(Together(function, *cells), rand(2, 4), rand(2, 3))


def test_a_recurrent_layer_takes_any_batch_but_no_dropout():
    gru = nn.GRU(4, 3, batch_first=True)
    path = export_to_file(gru, (rand(5, 2, 4),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    x = rand(7, 2, 4)
    assert_same(geartrain.load(path)(x), gru(x))
    with pytest.raises(geartrain.Error, match=r"rnn_tanh.*model\.eval"):
        geartrain.load(export_to_file(nn.RNN(2, 2, 2, dropout=0.5), (rand(1, 1, 2),)))


def test_transformer_and_multihead_attention():
    def function(transformer, attention, x, y, hidden):
        causal = nn.Transformer.generate_square_subsequent_mask(3)
        decoded = transformer(
            x, y, tgt_mask=causal, tgt_is_causal=True, src_key_padding_mask=hidden
        )
        return decoded, attention(y, x[..., :6], x[..., :2], hidden, average_attn_weights=False)

    module = Together(
        function,
        nn.Transformer(8, 2, 1, 1, 16, batch_first=True),
        nn.MultiheadAttention(8, 2, 0, True, True, True, kdim=6, vdim=2, batch_first=True),
    )
    hidden = torch.tensor([[0, 0, 0, 1], [0, 0, 1, 1]]).bool()
    check_module(module, rand(2, 4, 8), rand(2, 3, 8), hidden)


def test_fused_transformer_layers():
    def function(x, y, qkv, qkv_bias, w, b, padding, causal):
        head = 8, 2, qkv, qkv_bias, w, b
        tail = 1e-3, b, -b, b + 1, b, w, b, -w, b
        return [
            aten._native_multi_head_attention(x, y, -y, *head),
            aten._native_multi_head_attention(x, x, x, *head, padding, True, False, 1),
            aten._native_multi_head_attention(x, x, x, *head, causal, False, True, 0)[0],
            aten._transformer_encoder_layer_fwd(x, *head, True, True, *tail),
            aten._transformer_encoder_layer_fwd(x, *head, False, False, *tail, causal, 0),
        ]

    masks = torch.tensor([[0, 0, 1], [1, 1, 1]]).bool(), torch.ones(3, 3).triu(1).bool()
    weights = rand(24, 8) / 3, rand(24), rand(8, 8) / 3, rand(8)
    check(function, rand(2, 3, 8), rand(2, 3, 8), *weights, *masks)


def test_grid_sampling():
    def function(image, volume, flat, deep, theta):
        return [
            *(
                F.grid_sample(x, grid, mode, padding, align)
                for x, grid in ((image, flat), (volume, deep))
                for mode in ("bilinear", "nearest", "bicubic")[: 7 - x.ndim]
                for padding in ("zeros", "border", "reflection")
                for align in (False, True)
            ),
            *(F.affine_grid(theta[:, :2, :3], (2, 1, 3, 4), align) for align in (False, True)),
            F.affine_grid(theta, (2, 1, 2, 1, 3), False),
        ]

    flat, deep = 2 * rand(2, 3, 4, 2), rand(2, 2, 3, 2, 3)
    flat[0, 0] = torch.tensor([[-1, 1], [0, 0], [NAN, 0], [40, -9]])
    check(function, rand(2, 3, 4, 5), rand(2, 2, 3, 1, 4), flat, deep, rand(2, 3, 4))


def test_antialiasing_folding_and_unpooling():
    def function(x, spotted, columns):
        pooled, places = F.max_pool2d(x, 2, return_indices=True)
        return [
            *(
                F.interpolate(x, mode=mode, antialias=True, **size)
                for mode in ("bilinear", "bicubic", "lanczos")
                for size in ({"size": (3, 13)}, {"scale_factor": 0.45})
            ),
            F.interpolate(x, (1, 4), mode="bicubic", antialias=True, align_corners=True),
            F.interpolate(spotted, (7, 4), mode="bilinear", antialias=True),
            *(
                F.fold(columns, (4, 5), (2, 3), (2, 1), (0, 1), (1, 2)),
                F.fold(columns[0], (3, 4), 2),
            ),
            F.max_unpool2d(pooled, places, 2, output_size=(7, 9)),
            F.max_unpool3d(*F.max_pool3d(x[None, ..., :6, :8], 2, return_indices=True), 2),
            *(F.pad(x, pad, "circular") for pad in ((2, -3, -1, 4), (9, 0, 0, 0))),
        ]

    spotted = rand(1, 1, 7, 9).index_fill(3, torch.tensor(8), NAN)
    check(function, rand(1, 2, 7, 9), spotted, rand(2, 12, 6))


def test_bags_and_segments():
    def function(weight, indices, offsets, scales):
        closed = F.pad(offsets, (0, 1), value=7)
        return [
            *(
                F.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=padding)
                for mode in ("sum", "mean", "max")
                for padding in (None, -2)
            ),
            F.embedding_bag(indices[:6].view(2, 3), weight),
            F.embedding_bag(indices, weight, closed, None, 2, False, "sum", False, scales, True),
            F.embedding(indices, weight.clone(), max_norm=1.0),
            *(
                torch.segment_reduce(weight[indices], how, lengths=closed.diff())
                for how in ("sum", "mean", "prod", "max", "min")
            ),
            torch.segment_reduce(scales, "mean", offsets=closed, initial=2),
        ]

    weight = rand(5, 3)
    weight[1, 0] = NAN
    indices, offsets = torch.tensor([0, 1, 3, 1, 4, 4, 3]), torch.tensor([0, 3, 3, 6])
    check(function, weight, indices, offsets, rand(7))


def test_margin_losses_and_distances():
    def function(x, y, z, signs, classes, labels, many):
        def losses(**how):
            return [
                F.hinge_embedding_loss(x[:, 0], signs, 0.7, **how),
                F.margin_ranking_loss(x[:, 0], y[:, 0], signs, 0.2, **how),
                F.cosine_embedding_loss(x, y, signs, -0.1, **how),
                F.soft_margin_loss(x, y.sign(), **how),
                F.poisson_nll_loss(x, 3 * y.abs(), full=True, **how),
                F.triplet_margin_loss(x, y, z, p=3, swap=True, **how),
                F.multi_margin_loss(x, classes, 2, 0.5, z[0], **how),
                F.multilabel_margin_loss(x, labels, **how),
            ]

        return [
            *(losses(reduction="none"), losses(), F.poisson_nll_loss(x.abs(), y, log_input=False)),
            *(F.multi_margin_loss(x[0], classes[0]), F.multilabel_margin_loss(x[0], labels[0])),
            *(torch.cdist(x[None], y, p) for p in (0, 1, 2, 2.5, INF)),
            *(torch.cdist(many, y), F.pdist(x), F.pdist(x[:1], 1), torch.dist(x, y[0], 3)),
            *(F.pairwise_distance(x, y, 1.5, keepdim=True), x.renorm(2, 1, 1.5)),
            *(aten._weight_norm_interface(x, y[:, :1].clone()), torch.norm_except_dim(x, 1, 1)),
            *(F.rrelu(x), torch.native_dropout(x, 0.5, False)),
        ]

    labels = torch.tensor([[2, 0, -1], [-1, 1, 1], [0, 1, 2], [1, -1, 2]])
    targets = torch.tensor([1.0, -1, -1, 1]), torch.tensor([2, 0, 0, 1]), labels
    check(function, rand(4, 3), rand(4, 3), rand(4, 3), *targets, rand(26, 3))


def test_fractional_pooling():
    def function(volume, samples):
        return [
            aten.fractional_max_pool2d(volume[0], [2, 3], [3, 2], samples.expand(2, 5, 3)[..., :2]),
            aten.fractional_max_pool3d(volume[0], [2, 2, 2], [2, 3, 1], samples[None, :2]),
        ]

    check(function, rand(1, 2, 5, 7, 6), torch.rand(5, 3))


def test_gradient_operators():
    def function(x, g, w, b, ids):
        def convolution(x, transposed):
            how = [2, 1], [1, 0], [1, 2], transposed, [int(transposed), 0], 2
            y = aten.convolution(x, w, None, *how)
            return aten.convolution_backward(y.sin(), x, w, [4], *how, [True] * 3)

        window = [3, 2], [2, 2], [1, 0]
        pooled, places = aten.max_pool2d_with_indices(x, *window, [1, 1], True)
        _, mean, scale = aten.native_layer_norm(x, [5], x[0, 0, 0], g[0, 0, 0], 1e-5)
        _, *group = aten.native_group_norm(x, b, b, 2, 4, 30, 2, 1e-5)
        return [
            *(convolution(x, False), convolution(x, True)),
            aten.max_pool2d_with_indices_backward(pooled, x, *window, [1, 1], True, places),
            aten.avg_pool2d_backward(pooled, x, *window, True, False, None),
            aten._adaptive_avg_pool2d_backward(pooled, x),
            aten.native_layer_norm_backward(
                g, x, [5], mean, scale, x[0, 0, 0], g[0, 0, 0], [True] * 3
            ),
            aten.native_group_norm_backward(g, x, *group, b, 2, 4, 30, 2, [True] * 3),
            aten.embedding_dense_backward(x[0, 0], ids, 4, 1, True),
            aten._softmax_backward_data(g, x, 1, x.dtype),
            aten._log_softmax_backward_data(g, x, -1, x.dtype),
            aten.native_dropout_backward(g, x > 0, 2.0),
            aten._native_batch_norm_legit_functional(x, b, b, b, b.abs(), True, 0.1, 1e-5),
            aten._batch_norm_with_update(x, b, b, b.clone(), b.abs(), 0.1, 1e-5),
        ]

    ids = torch.tensor([0, 1, 3, 3, 0, 3])
    check(function, rand(2, 4, 6, 5), rand(2, 4, 6, 5), rand(4, 2, 3, 2), rand(4), ids)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_product_is_rounded_after_its_bias(dtype):
    def function(x, w, b):
        image, filters = x[..., None], w[..., None]
        return [
            *(F.linear(x, w, b), torch.addmm(b, x, w.T), F.bilinear(x, w[:, :1], filters, b)),
            *(F.conv1d(image, filters, b), F.conv_transpose1d(image, filters.transpose(0, 1), b)),
        ]

    # Neither type holds 4097.
    args = [torch.tensor(x, dtype=dtype) for x in ([[4096, 1]], [[1, 1]], [-4096])]
    assert [y.item() for y in geartrain.load(exported(function, *args))(*args)] == [1] * 5


def test_a_half_precision_weight_keeps_its_size():
    def function(linear, conv, x):
        return conv(linear(x))

    module = Together(function, nn.Linear(128, 128), nn.Conv1d(64, 64, 3)).bfloat16()
    x = rand(1, 64, 128).bfloat16()
    model = geartrain.load(export_to_file(module, (x,)))
    model(x)
    memory = model.memory()
    assert memory["weights_bytes"] < 2.1 * sum(p.numel() for p in module.parameters())
