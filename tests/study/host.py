"""Programs that use a Study, and watch what it does to their process. Run as `python -m ... NAME FOLDER`."""

import _thread
import gc
import io
import json
import multiprocessing
import os
import sys
import threading
import warnings
from pathlib import Path


def spy_on(calls, owner, name):
    """Note each call, with the nearest caller that is not this program's or the standard library's."""
    original = getattr(owner, name)

    def spy(*arguments, **options):
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in sys.stdlib_module_names:
            frame = frame.f_back
        calls.append([name, frame.f_globals["__name__"]])
        return original(*arguments, **options)

    setattr(owner, name, spy)


def watch(folder):
    import jax
    import numpy as np

    def settings():
        collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
        interpreter = sys.getswitchinterval(), sys.getrecursionlimit(), sorted(os.environ.items())
        numpy = np.geterr(), np.random.get_state()  # noqa: NPY002
        return repr(
            [collector, interpreter, numpy, sorted(jax.config.values.items()), jax.numpy.ones(1).dtype]
        )

    # The host's own settings are unusual ones, so that a reset to the defaults would show.
    gc.set_threshold(50_000, 11, 12)
    sys.setswitchinterval(0.003)
    jax.config.update("jax_default_prng_impl", "rbg")
    events, calls, stages = [], [], {}
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    own, argument = jax.jit(lambda x: 2 * x), np.ones(3, np.float32)
    own(argument)
    before, threads = settings(), set(threading.enumerate())
    for owner, names in (
        (gc, ("disable", "freeze", "set_threshold", "collect")),
        (sys, ("setswitchinterval",)),
        (jax.config, ("update",)),
        (jax, ("clear_caches",)),
        (threading.Thread, ("start",)),
        (_thread, ("start_new_thread",)),
    ):
        for name in names:
            spy_on(calls, owner, name)

    def look(stage):
        events.clear()
        own(argument)
        stages[stage] = {
            "same settings": settings() == before,
            "new threads": [each.name for each in set(threading.enumerate()) - threads],
            "compiled again": bool(events),
        }

    from safebo import Study
    from tests.study.problems import GRID, learning, read

    look("import")
    study = learning(storage=folder / "study.db")
    trial = study.ask()
    look("ask")
    study.tell(trial, read(trial.params))
    look("tell")
    study.optimize(lambda params: look("in a trial") or read(params), 6)
    look("optimize")
    sys.stderr = terminal = io.StringIO()
    terminal.isatty = lambda: True
    try:
        study.optimize(lambda params: look("in a trial, on a terminal") or read(params), 3)
    finally:
        sys.stderr = sys.__stderr__
    look("optimize on a terminal")
    for name, arguments in (("status", ()), ("best", ()), ("predict", (GRID,)), ("model", ())):
        getattr(study, name)(*arguments)
        look(name)
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        study.tell(study.ask(), {"f": 0.0, "g": 1e4})
    look("a surprise")
    study.optimize(read, 1)
    study.fail(study.ask())
    study.ask_batch(2)
    look("a trip")
    Study.load(folder / "study.db").ask()
    del study
    look("reopening")
    gc.collect(0)  # The host's own call shows that the spies work.
    alarms = [each.category.__name__ for each in raised]
    return {"stages": stages, "calls": calls, "bar": terminal.getvalue(), "alarms": alarms}


def suggest():
    from tests.study.problems import parabola, run

    return run(parabola(rule="safe-ucb"), 3)


def answer(function, pipe):
    try:
        pipe.send(function())
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")


def in_child(method, function):
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    child = context.Process(target=answer, args=(function, theirs))
    child.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(120) else "it hung"
    finally:
        child.kill()
        child.join()


def children(folder):
    from safebo import Study
    from tests.study.problems import GRID, parabola, read, run

    found = {"forked before use": in_child("fork", suggest), "parent": suggest()}
    study = parabola(rule="safe-ucb", storage=folder / "study.db")
    run(study, 2)
    trial = study.ask()
    uses = {
        "a new study": suggest,
        "ask": study.ask,
        "predict": lambda: study.predict(GRID).safe.tolist(),
        "reopening": lambda: Study.load(folder / "study.db").best().params,
    }
    found["forked after use"] = {name: in_child("fork", use) for name, use in uses.items()}
    study.tell(trial, read(trial.params))
    return found | {"spawned": in_child("spawn", suggest), "trials": [each.params for each in study.trials]}


if __name__ == "__main__":
    print(json.dumps({"watch": watch, "children": children}[sys.argv[1]](Path(sys.argv[2])), default=repr))
