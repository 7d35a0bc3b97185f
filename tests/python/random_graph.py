"""Seeded random IR with symbolic sizes, in which any op may follow any other."""

import random

SYMBOLS = {"b": 9, "s": 12}


def text(shape):
    return "[" + ", ".join(map(str, shape)) + "]"


def replaced(shape, axis, size):
    return [size if i == axis else old for i, old in enumerate(shape)]


class RandomGraph:
    """Every value is float32 of rank 4. A size is the text of an expression that is at least 1."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = [f"symbol {name} in [1, 64]" for name in SYMBOLS]
        self.shapes = {}
        layouts = [
            ["b", "s", "2", "3"],
            ["b", "2", "s", "3"],
            ["s", "b", "1", "4"],
            ["b", "1", "s", "s"],
        ]
        self.input_shape = self.random.choice(layouts)
        values = [self.node("input", self.input_shape)]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        for _ in range(self.random.randint(1, 7)):
            x = self.random.choice(values) if self.random.random() < 0.2 else values[-1]
            made = self.random.choice(makers)(x, self.shapes[x], self.random.randrange(4))
            if self.count(made) < 30_000:
                values.append(made)
        self.ir = "\n".join(
            [*self.lines, f"output({values[-1]})", f"output({self.random.choice(values)})"]
        )

    def count(self, value):
        return eval(
            "*".join(f"({size})" for size in self.shapes[value]),
            {"floordiv": int.__floordiv__},
            SYMBOLS,
        )

    def node(self, call, shape, dtype="f32"):
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {call} : {dtype}{text(shape)}")
        self.shapes[name] = shape
        return name

    def number(self, value, dtype="f32"):
        return self.node(f"constant {{data = [{value}]}}", [], dtype)

    def weight(self, shape):
        data = [self.random.randint(-8, 8) / 8 for _ in range(eval("*".join(map(str, shape))))]
        return self.node(f"constant {{data = {data}}}", shape)

    def size(self, size, dtype="i64"):
        whole = self.node(f"size {{value = {size}}}", [], "i64")
        return self.node(f"convert({whole}) {{dtype = {dtype}}}", [], dtype)

    def reshape(self, x, shape):
        return self.node(f"reshape({x}) {{shape = {text(shape)}}}", shape)

    def slice(self, x, axis, start, count, step=1):
        shape = replaced(self.shapes[x], axis, count)
        starts, steps = text(replaced([0] * 4, axis, start)), text(replaced([1] * 4, axis, step))
        return self.node(
            f"slice({x}) {{starts = {starts}, steps = {steps}, shape = {text(shape)}}}", shape
        )

    def reduce(self, x, kind, axes):
        shape = ["1" if i in axes else size for i, size in enumerate(self.shapes[x])]
        return self.node(f'reduce({x}) {{kind = "{kind}", axes = {axes}}}', shape)

    def places(self, size, count):
        """`count` indices from -size up to size, by a division that padding could make fail."""
        counting = self.node(f"iota {{size = {count}}}", [count], "i64")
        left = self.node(f"sub({self.size(count)}, {counting})", [count], "i64")
        mixed = self.node(f"div({self.number(97, 'i64')}, {left})", [count], "i64")
        within = self.node(f"rem({mixed}, {self.size(f'2 * ({size})')})", [count], "i64")
        return self.node(f"sub({within}, {self.size(size)})", [count], "i64")

    def make_unary(self, x, shape, axis):
        return self.node(f"{self.random.choice(['tanh', 'neg', 'sigmoid', 'gelu'])}({x})", shape)

    def make_centred(self, x, shape, axis):
        return self.node(
            f"sub({x}, {self.reduce(x, self.random.choice(['mean', 'max']), [axis])})", shape
        )

    def make_scaled_by_size(self, x, shape, axis):
        return self.node(f"div({x}, {self.size(shape[axis], 'f32')})", shape)

    def make_reduce(self, x, shape, axis):
        kind = self.random.choice(["sum", "mean", "max", "min", "product"])
        bounded = self.node(f"tanh({x})", shape)
        return self.reduce(bounded, kind, sorted({axis, self.random.randrange(4)}))

    def make_order(self, x, shape, axis):
        """Places are found in whole numbers, where rounding cannot change them, and ties abound."""
        counting = self.node(f"iota {{size = {shape[axis]}}}", [shape[axis]], "i64")
        keys = self.node(f"rem({counting}, {self.number(3, 'i64')})", [shape[axis]], "i64")
        if self.random.random() < 0.5:
            kind = self.random.choice(["max", "min"])
            index = self.node(f'arg_reduce({keys}) {{kind = "{kind}", axis = 0}}', ["1"], "i64")
            return self.node(f"gather({x}, {index}) {{axis = {axis}}}", replaced(shape, axis, "1"))
        name, down = f"%{len(self.lines)}", self.random.randint(0, 1)
        self.lines.append(f"{name}, {name}p = sort({keys}) {{axis = 0, descending = {down}}}")
        return self.node(f"gather({x}, {name}p) {{axis = {axis}}}", shape)

    def make_sort(self, x, shape, axis):
        name, down = f"%{len(self.lines)}", self.random.randint(0, 1)
        self.lines.append(f"{name}, {name}p = sort({x}) {{axis = {axis}, descending = {down}}}")
        self.shapes[name] = shape
        return name

    def make_along(self, x, shape, axis):
        forms = [
            "softmax({}) {{axis = {}}}",
            "reverse({}) {{axes = [{}]}}",
            'scan({}) {{kind = "max", axis = {}}}',
        ]
        return self.node(self.random.choice(forms).format(x, axis), shape)

    def make_norm(self, x, shape, axis):
        scale = self.node(f"broadcast({self.number(0.5)}) {{shape = [{shape[3]}]}}", shape[3:])
        call = self.random.choice([f"layer_norm({x}, {scale}, {scale})", f"rms_norm({x}, {scale})"])
        return self.node(call + " {epsilon = 0.1}", shape)

    def make_transpose(self, x, shape, axis):
        order = self.random.sample(range(4), 4)
        return self.node(f"transpose({x}) {{permutation = {order}}}", [shape[i] for i in order])

    def make_merge(self, x, shape, axis):
        first = min(axis, 2)
        merged = [*shape[:first], f"({shape[first]}) * ({shape[first + 1]})", *shape[first + 2 :]]
        merged.insert(self.random.randrange(4), "1")
        y = self.reshape(x, merged)
        if self.random.random() < 0.5:
            return y
        return self.reshape(self.make_unary(y, merged, axis), shape)

    def make_refold(self, x, shape, axis):
        return self.reshape(x, self.random.sample(shape, 4))

    def make_slice(self, x, shape, axis):
        n = f"({shape[axis]})"
        half = f"floordiv({n} + 1, 2)"
        return self.slice(
            x,
            axis,
            *self.random.choice(
                [(f"{n} - 1", "1"), (0, half, 2), (f"{n} - {half}", half), (0, "1")]
            ),
        )

    def make_update(self, x, shape, axis):
        n = f"({shape[axis]})"
        half = f"floordiv({n} + 1, 2)"
        start, count, step = self.random.choice(
            [(f"{n} - 1", "1", 1), (0, half, 2), (f"{n} - {half}", half, 1)]
        )
        part = self.slice(self.node(f"neg({x})", shape), axis, 0, count)
        starts, steps = text(replaced([0] * 4, axis, start)), text(replaced([1] * 4, axis, step))
        return self.node(f"update_slice({x}, {part}) {{starts = {starts}, steps = {steps}}}", shape)

    def make_concat(self, x, shape, axis):
        parts = self.random.sample(
            [x, self.node(f"neg({x})", shape), self.slice(x, axis, 0, "1")], 3
        )
        return self.node(
            f"concat({', '.join(parts)}) {{axis = {axis}}}",
            replaced(shape, axis, f"2 * ({shape[axis]}) + 1"),
        )

    def make_pad(self, x, shape, axis):
        low, high = self.random.choices([0, 2, "b"], k=2)
        sides = "low = {}, high = {}".format(
            *(text(replaced([0] * 4, axis, n)) for n in (low, high))
        )
        return self.node(
            f"pad({x}, {self.number(0.25)}) {{{sides}}}",
            replaced(shape, axis, f"{shape[axis]} + {low} + {high}"),
        )

    def make_gather(self, x, shape, axis):
        count = self.random.choice(["s", "3"])
        return self.node(
            f"gather({x}, {self.places(shape[axis], count)}) {{axis = {axis}, wrap = 1}}",
            replaced(shape, axis, count),
        )

    def make_scatter(self, x, shape, axis):
        kind = self.random.choice(["replace", "sum", "max"])
        updates, places = self.node(f"tanh({x})", shape), self.places(shape[axis], shape[axis])
        return self.node(
            f'scatter({x}, {updates}, {places}) {{axis = {axis}, wrap = 1, kind = "{kind}"}}', shape
        )

    def make_window(self, x, shape, axis):
        def listed(value, otherwise):
            return text(replaced([otherwise] * 4, axis, value))

        kind = self.random.choice(["sum", "max"])
        attrs = f"window = {listed(3, 1)}, strides = {listed(2, 1)}, dilations = [1, 1, 1, 1], "
        attrs += f"low = {listed(1, 0)}, high = {listed(1, 0)}"
        return self.node(
            f'window_reduce({x}) {{kind = "{kind}", {attrs}}}',
            replaced(shape, axis, f"floordiv({shape[axis]} + 1, 2)"),
        )

    def make_conv(self, x, shape, axis):
        x, spread = self.reduce(x, "mean", [1]), self.random.randint(1, 2)
        attrs = f"strides = [1, 1], dilations = [1, 1], input_dilations = [{spread}, 1], "
        attrs += "low = [1, 1], high = [1, 1]"
        result = [shape[0], "2", f"({shape[2]} - 1) * {spread} + 1", shape[3]]
        return self.node(f"conv({x}, {self.weight([2, 1, 3, 3])}) {{{attrs}}}", result)

    def make_matmul(self, x, shape, axis):
        flag, size = self.random.choice([("transpose_a", shape[3]), ("transpose_b", shape[2])])
        x = self.node(f"tanh({x})", shape)
        return self.node(f"matmul({x}, {x}) {{{flag} = 1}}", [*shape[:2], size, size])

    def make_attention(self, x, shape, axis):
        operands = [x, self.node(f"tanh({x})", shape), x]
        if self.random.random() < 0.5:
            row = self.reduce(x, "mean", [3])
            operands.append(self.reshape(row, [*shape[:2], "1", shape[2]]))
        causal = self.random.randint(0, 1)
        return self.node(
            f"attention({', '.join(operands)}) {{scale = 0.1, causal = {causal}}}",
            shape,
        )
