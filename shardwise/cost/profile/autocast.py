"""Mixed precision as `torch.autocast` does it, for a program that was lowered in 16 bits.

The weights and inputs are in fp32, and so is all that they reach through elementwise ops, such as
the residual stream. Each product casts its own copy of such an operand.
"""

from dataclasses import replace

from shardwise.cost.profile.tasks import Buffer, Program, Task

__all__: list[str] = []


def autocast(program: Program) -> Program:
    program = program.copy()
    buffers = program.buffers
    made = {at for part in program.parts for task in part.forward for at in task.writes}
    given = [at for at, each in enumerate(buffers) if at not in made and each.of < 0]
    wide = {at for at in given if buffers[at].itemsize == 2}
    same: dict[int, int] = {}  # the source of each cast that has nothing left to do
    casts: dict[Task, dict[int, int]] = {}  # by product: the copy of each wide operand
    for part in program.parts:
        for task in part.forward:
            sources = [same.get(at, at) for at in task.reads]
            # A batch norm's result is as wide as its input, whatever its weights are.
            is_wide = not wide.isdisjoint(sources[:1] if "batch_norm" in task.op else sources)
            narrow = [at for at in task.writes if buffers[at].itemsize == 2]
            if task.flops and task.kind != "experts":  # autocast does not cast for grouped_mm
                casts[task] = {
                    at: program.add(Buffer(round(size), buffers[at].name))
                    for at, size in zip(sources, task.reads.values())
                    if at in wide
                }
            elif task.op == "cast" and (is_wide or (narrow and buffers[sources[0]].itemsize == 4)):
                (cast,) = task.writes
                if buffers[cast].itemsize in (2, 4):
                    same[cast] = sources[0]
                    wide.add(sources[0])
            elif is_wide or task.op.startswith("cross_entropy"):  # which it runs in fp32
                wide.update(narrow)
    doubled = {at for at in wide if buffers[at].itemsize == 2}
    doubled |= {
        at
        for at, each in enumerate(buffers)
        if each.itemsize == 2 and same.get(each.of, each.of) in wide
    }
    sizes = list(buffers)
    for at in doubled:
        buffers[at] = buffers[at]._replace(bytes=2 * buffers[at].bytes, itemsize=4)

    def changed(touched: dict[int, float], copies: dict[int, int]) -> dict[int, float]:
        found = {}
        for at, size in touched.items():
            source = same.get(at, at)
            if source in copies:
                found[copies[source]] = size
            else:
                found[source] = size * buffers[source].itemsize / (sizes[at].itemsize or 1)
        return found

    made_again: dict[Task | None, Task] = {}
    for part in program.parts:
        tasks, part.forward = part.forward, []
        for task in tasks:
            if same.keys().isdisjoint(task.writes):
                copies = casts.get(task, {})
                for at, copy in copies.items():
                    size = buffers[copy].bytes
                    part.forward.append(
                        Task("cast", "copy", {at: 2 * size}, {copy: size}, calls=task.calls)
                    )
                reads, writes = changed(task.reads, copies), changed(task.writes, {})
                made_again[task] = replace(task, reads=reads, writes=writes)
                part.forward.append(made_again[task])
    for part in reversed(program.parts):
        tasks, part.backward = part.backward, []
        for task in tasks:
            if task.forward and task.forward not in made_again:
                same.update({at: same.get(own, own) for at in task.writes for own in task.reads})
                continue
            copies = casts.get(task.forward, {}) if task.forward else {}
            reads, writes = changed(task.reads, copies), changed(task.writes, {})
            forward = made_again.get(task.forward)
            scratch = task.scratch
            if scratch and forward and not doubled.isdisjoint(forward.writes):
                scratch *= 2
            part.backward.append(
                replace(task, reads=reads, writes=writes, forward=forward, scratch=scratch)
            )
    program.results = {same.get(at, at) for at in program.results}
    return program
