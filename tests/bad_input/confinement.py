"""Uses a model in a process of its own, under limits, so that a crash or a hang is only an outcome."""

import faulthandler
import multiprocessing
import resource
import signal
import tempfile
import traceback
import warnings

import fusewright as fw

MEMORY = 4 << 30
#: Of processor time, which a busy machine does not stretch.
SECONDS = 20


def confined(job, *arguments, seconds=SECONDS):
    """What `job` returns, or else a `RuntimeError` with the traceback or the signal that ended it."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with tempfile.TemporaryFile("w+") as log:
        child = context.Process(target=_serve, args=(job, arguments, seconds, sender, log))
        child.start()
        sender.close()
        try:
            return receiver.recv()
        except EOFError:
            child.join()
            log.seek(0)
            ending = signal.Signals(-child.exitcode).name if child.exitcode < 0 else "exception"
            return RuntimeError(f"{ending}\n{log.read()}")
        finally:
            child.join()


def _serve(job, arguments, seconds, sender, log):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(log, all_threads=False)
    faulthandler.register(signal.SIGXCPU, log, all_threads=False, chain=True)
    warnings.simplefilter("ignore")
    try:
        sender.send(job(*arguments))
    except Exception:
        traceback.print_exc(file=log)
        log.flush()


def use(model, inputs_for):
    """The messages of the errors from loading, optimizing, and compiling and running. None is a result."""

    def run():
        engine = fw.compile(model, threads=1)
        if inputs_for:
            engine.run(inputs_for(engine.inputs))

    jobs = lambda: str(fw.load(model)), lambda: fw.optimize(model, verify=False).to_onnx(), run
    return list(map(_refusal, jobs))


def _refusal(job):
    try:
        job()
    except fw.Error as error:
        return str(error)
    return None
