"""Trains small models for test_report.py, with their CPU tensors on darn's host backend.

    python report_job.py LIBRARY JOB [ARGUMENT]

LIBRARY is built from cpu_on_darn.cpp. With `-` in its place, the tensors stay with PyTorch's allocator.
"""

import ctypes
import gc
import sys
import weakref

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

ROWS, WIDTH, WORDS = 256, 128, 4096


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient  # its backward


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(3))
        self.add_module("<img src=x>\n", nn.Linear(WIDTH, WORDS))

    def forward(self, x, call=lambda layer, x: layer(x)):
        for layer in self.layers:
            x = call(layer, x)
        return getattr(self, "<img src=x>\n")(x)


def train(model, steps=3, after_step=lambda step: None, **options):
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        for _ in range(2):
            x, labels = torch.randn(ROWS, WIDTH), torch.randint(WORDS, (ROWS,))
            nn.functional.cross_entropy(model(x, **options), labels).backward()  # the loss
        optimizer.step()
        optimizer.zero_grad()
        after_step(step)
    print([parameter.sum().item() for parameter in model.parameters()])


def plain():
    model = Net()
    train(model)
    module, parameter = weakref.ref(model), weakref.ref(next(model.parameters()))
    del model
    gc.collect()
    assert (module(), parameter()) == (None, None), "the recording keeps the model alive"


def profiled(timeline):
    profiler = torch.profiler.profile(profile_memory=True, record_shapes=True, with_stack=True)
    train(Net(), after_step=lambda step: (profiler.start, profiler.stop, list)[step]())
    profiler.export_memory_timeline(timeline, "cpu")


def leaking():
    model, kept = Net(), []

    def remember(module, inputs, y):
        kept.append(y.detach().clone())  # the leak

    model.layers[1].register_forward_hook(remember)
    train(model, steps=5)


def unusual():
    """Ends with a block of each unusual maker live, beside a ballast that makes this the peak."""
    kept = []

    def keep_result(node):
        node.register_hook(lambda results, _: kept.append(results[0]))

    def keep_recomputed(x):
        kept.append(layer(x))
        return kept[-1].sin()

    x = torch.ones(1000, 11, requires_grad=True)
    part = (x + 1)[:, :3]  # a view
    keep_result(part.grad_fn)
    squared = Square.apply(part * 2)  # a custom function
    keep_result(squared.grad_fn)
    squared.register_hook(lambda gradient: kept.append(gradient.repeat(5, 1)))  # a hook
    squared.sum().backward()

    layer = nn.Linear(11, 7)
    for is_reentrant in (False, True):
        checkpoint(keep_recomputed, x, use_reentrant=is_reentrant).sum().backward()
    kept.append(torch.empty(1 << 24))


def scratch():
    nn.Conv2d(8, 8, 9).double()(torch.ones(1, 8, 64, 64, dtype=torch.double))  # unfolds its input first


def failing_step():
    model = nn.Sequential(*(nn.Linear(2048, 2048, bias=False) for _ in range(2)))
    model(torch.ones(1, 2048)).sum().backward()
    torch.optim.Adam(model.parameters()).step()


def foreach():
    model = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(8)))
    model(torch.ones(1, 512)).sum().backward()
    torch.optim.RMSprop(model.parameters(), momentum=0.9, centered=True, foreach=True, maximize=True).step()


def variants():
    """What a recording could disturb. Each prints its weights, and the compiler how many graphs it got."""
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def with_break(layer, x):
        x = layer(x)
        torch._dynamo.graph_break()
        return x.tanh()

    train(torch.compile(Net(), backend=count, fullgraph=True))
    train(torch.compile(Net(), backend=count), call=with_break)
    print(len(graphs), "graphs")
    train(Net(), call=lambda layer, x: checkpoint(layer, x.requires_grad_(), use_reentrant=True))
    train(Net(), call=lambda layer, x: checkpoint(layer, x, use_reentrant=False))
    with torch.device("cpu"):  # a mode that sees every call of a tensor's method
        train(Net())
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    train(nn.parallel.DistributedDataParallel(Net()))
    torch.distributed.destroy_process_group()


def load_in_workers():
    """A forked worker cannot use its parent's heap, so this runs before the CPU's tensors go there."""
    rows = torch.utils.data.DataLoader(range(8), 4, num_workers=2, collate_fn=differentiate)
    print(list(rows))


def differentiate(numbers):
    x = torch.tensor(numbers, dtype=torch.float, requires_grad=True)
    return torch.autograd.grad(x.square().sum(), x)[0].tolist()


library, job, *arguments = sys.argv[1:]
torch.manual_seed(0)
torch.set_num_threads(1)
if job == "variants":
    load_in_workers()
if library != "-":
    ctypes.CDLL(library).put_cpu_tensors_on_darn()
globals()[job](*arguments)
