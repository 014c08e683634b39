"""The installed app's entry point."""

import multiprocessing
import os
import sys

if __name__ == "__main__":
    multiprocessing.freeze_support()
    sys.dont_write_bytecode = True  # the app never writes to its own folder
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # a windowed program has none
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    if sys.argv[1:2] == ["--gpu-child"]:
        from tokenglass.runners.gpu.child import answer

        answer(sys.argv[2])
        sys.exit()
    if sys.argv[1:2] == ["--worker-child"]:
        from tokenglass.core.worker_process import answer_calls

        answer_calls()
        sys.exit()
    from tokenglass.cli.main import main

    sys.exit(main())
