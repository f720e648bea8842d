"""Compiles the kernels that TileOPs picks for an H200 at its manifest's sizes, and launches none. It needs no GPU.

    make clients
    PYTHONPATH=build/operators python test/clients/compile_workloads.py [patterns]

Of programs that differ only in the sizes of their tensors, it compiles the first.
"""

import argparse
import importlib
import re
import sys
import time
import traceback

import machine
import torch

import tilec.compat
from tilec.runtime.arguments.allocation import host_allocator
from tilec.runtime.arguments.binding import Binder
from tilec.runtime.jit import Settings

H200_MULTIPROCESSORS = 132
# The lines that were traced, and the tiles and threads of a block.
_TRAITS = re.compile(r'\.py":\d+|tile\.alloc.*?>|threads\W+\d+')
_compile = Settings.compile


def set_up(on_program):
    """Each program goes to `on_program`, and its kernel only makes the outputs. Nothing touches large memory."""

    def stand_in(settings, program, device=None):
        recipe = settings.recipe(program)
        binder = Binder(recipe.signature, recipe.outputs)
        on_program(settings, program)

        def launch(*arguments):
            binding = binder.bind(arguments)
            made = [host_allocator(tensor, binding.like).make() for tensor in binding.new_tensors]
            return made[0] if len(binder.outputs) == 1 else made[: len(binder.outputs)]

        return launch

    machine.PROPERTIES.multi_processor_count = H200_MULTIPROCESSORS
    machine.settings.poisons = False
    machine.set_up()
    tilec.compat.install()
    Settings.compile = stand_in
    importlib.import_module("tileops_cases")
    # Only a GPU has the name by which TileOPs picks its tuned kernels.
    dispatch = importlib.import_module("tileops.backend._dispatch")
    facts = dispatch.device_facts_and_calibration
    dispatch.device_facts_and_calibration = lambda device: (facts(device)[0], "h200")
    torch.cuda.get_device_name = lambda index=None: "NVIDIA H200"


def call_operator(name, full_name, entry, row, dtypes):
    from tileops import manifest
    from tileops_cases import operator

    call = manifest.instantiate(manifest.entry_plan(full_name, entry, manifest.load_adts()), row, dtypes)
    tensors = dict.fromkeys(call.specs)
    for key, spec in call.specs.items():
        if spec is not None:
            kind = getattr(torch, spec.dtype)
            given = spec.values is not None and torch.tensor(spec.values, dtype=kind).reshape(spec.shape)
            tensors[key] = torch.empty(spec.shape, dtype=kind) if given is False else given
    inputs = {key: tensors[key] for key in entry["signature"].get("inputs") or ()}
    # Without a seed of its own, an operator asks the GPU's generator.
    parameters = {key: 0 if key == "seed" else value for key, value in call.arguments(tensors).items()}
    operator(entry["family"], name, **parameters)(**inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="take only the cases whose names match one of these expressions")
    patterns, seen, failed = parser.parse_args().patterns, set(), []

    def compile_new(settings, program):
        if (traits := frozenset(_TRAITS.findall(program.ir))) not in seen:
            seen.add(traits)
            start, kernel = time.time(), _compile(settings, program)
            print(name, f"in {time.time() - start:.1f} s", dict(kernel.resources), flush=True)

    set_up(compile_new)
    from tileops_cases.workloads import CASES

    for name, case in CASES.items():
        try:
            if re.search("|".join(patterns), name):
                call_operator(*case.args)
        except Exception:
            failed.append(name)
            print(name, "FAILED", traceback.format_exc(limit=-2), flush=True)
    print(f"{len(seen)} programs; {len(failed)} cases failed", *failed)
    return int(bool(failed or not seen))


if __name__ == "__main__":
    sys.exit(main())
