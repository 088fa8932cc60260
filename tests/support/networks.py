"""An importable module that reaches a network in every way that a user's code might."""

import functools
import sys
import threading

import torch


class Noisy(torch.nn.Module):
    """Differs between the modes by dropout, by batch statistics, and by a branch of its own."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())

    def forward(self, t):
        if self.training:
            t = t + 1
        return self.layers(t.float()) + torch.arange(4, device=t.device)


# Not seeded: a worker that imports this gets other weights.
NET = Noisy()
ZOO = {"nets": [NET]}
LOCK = threading.Lock()
GUARDED = Noisy()
GUARDED.lock = threading.Lock()


def by_global(t):
    with LOCK:
        return NET(t)


def by_helper(t):
    return by_global(t)


def by_container(t):
    return next(net(t) for net in ZOO["nets"])


def by_default(t, net=NET):
    return net(t)


def by_keyword_default(t, *, net=NET):
    return net.forward(t)


@torch.no_grad()
def by_decorated(t):
    return NET(t)


def by_lookup(t):
    return vars(sys.modules[__name__])["net".upper()](t)


def by_unpicklable(t):
    return GUARDED(t)


@functools.cache
def cached():
    return NET


class ByClassAttribute:
    net = NET

    def __call__(self, t):
        return self.net(t)

    @classmethod
    def predict(cls, t):
        return cls.net(t)


class Negating(torch.nn.Module):
    def forward(self, t):
        return -t


class ByMethodsGlobal(Negating):
    def forward(self, t):
        return -super().forward(NET(t))


class Holder:
    __slots__ = ("net",)

    def __init__(self, net):
        self.net = net

    def __call__(self, t):
        return self.net(t)


class InPlainList(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.nets = [net]

    def forward(self, t):
        return self.nets[0](t)


GAIN = torch.tensor(2.0)
LOADED = None


def load():
    global LOADED
    LOADED = torch.nn.Dropout()


def by_first_use(t):
    if LOADED is None:
        load()
    return LOADED(t) * GAIN


class Scaling(torch.nn.Module):
    def __init_subclass__(cls, *, factor):
        cls.factor = factor


class Tripling(Scaling, factor=3):
    def forward(self, t):
        return t * self.factor * GAIN


DROPOUT = torch.nn.Dropout()


@torch.compile(backend="eager", fullgraph=True)
def by_compiled(t):
    return DROPOUT(t) * GAIN


BUFFER = torch.zeros(8)
FRONT = BUFFER[:4]


def by_shared_storage(t):
    BUFFER.fill_(2)
    return t * FRONT


PARTLY_LAZY = {
    "ready": torch.nn.Dropout(),
    "lazy": torch.nn.LazyLinear(3),
    "lazy buffers": torch.nn.LazyBatchNorm1d(affine=False),
}


def by_choice(t, name="ready"):
    return PARTLY_LAZY[name](t)


class ModeFirst(torch.nn.Module):
    """Reads its mode before it calls a layer. Evaluated, it is the identity."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout())

    def forward(self, t):
        return self.predict(t)

    @torch.jit.export
    def predict(self, t):
        return self.layers(torch.nn.functional.dropout(t, training=self.training))


@functools.cache
def cached_mode_first():
    return ModeFirst()
