"""One standalone file per runtime. A worker loads it by path, and a reproducer embeds it.

A vendor's runner imports only the standard library, NumPy and its runtime, and defines:

    load(model: bytes, options: dict, outputs: list[str]) -> run
    run(inputs: dict[str, ndarray]) -> list[ndarray]    inputs in the model's order, results in that of `outputs`
    run.kernels() -> names                              optional: what ran. Called if options["watch"] is true
    run.notes() -> sentences                            optional: assumptions
    run.placement() -> (operator, on the device) pairs  optional: where each node ran, if there is a device

An exception from `load` is a compile error and one from `run` a run error, unless it has a `status` of its own.
"""
