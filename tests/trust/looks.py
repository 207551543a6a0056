"""Makes every trip of every rolled loop look at the world outside, so that tests need no clock."""

import ctypes
import itertools
from contextlib import ExitStack, contextmanager
from unittest import mock

from tracejit.runtime import safepoint_clock
from tracejit.tracing.outside import watches
from tracejit.tracing.safepoints import pausing


@ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
def _always(times):
    return 1


@contextmanager
def at_look(number, action, every_trip=True):
    """Calls `action` as that look begins, counting from 1. Yields a list that has each look's site."""
    sites, look = [], pausing.Pause.look
    imports = safepoint_clock.imports() | {"tracejit_is_due": ctypes.cast(_always, ctypes.c_void_p).value}

    def counted(self, site, values):
        sites.append(site)
        if len(sites) == number:
            action()
        return look(self, site, values)

    patches = {
        "tracejit.tracing.control.loop_rolling.LONG": 0,
        "tracejit.passes.control.safepoint_thinning.LONG": 0,
        "tracejit.codegen.cpu.emitting.safepoint_emitter.CLOCK_COST": 0,
        "tracejit.runtime.safepoint_clock.imports": lambda: imports,
        "tracejit.tracing.safepoints.pausing.MAX_SHARE": 1e9,
    }
    with ExitStack() as undo:
        undo.enter_context(mock.patch.object(pausing.Pause, "look", counted))
        for name, value in patches.items() if every_trip else ():
            undo.enter_context(mock.patch(name, value))
        yield sites


@contextmanager
def handed_over(number):
    """Has each call go on as plain Python from that look, as if something that it watches had changed."""
    counts, start = {}, watches.Watching.__init__

    def changed(self):
        return {(0, None)} if next(counts[self]) >= number else set()

    def counting(self, *args):
        counts[self] = itertools.count(1)
        start(self, *args)

    with (
        at_look(0, None) as sites,
        mock.patch.multiple(watches.Watching, __init__=counting, changed=changed),
        mock.patch("tracejit.tracing.safepoints.placement.Safepoints._may_have_to_go_on", lambda *_: True),
    ):
        yield sites
