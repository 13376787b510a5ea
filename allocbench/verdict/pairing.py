"""Makes the rows of two allocators comparable, for `run --old --new`."""

from dataclasses import replace

from allocbench.results.ranking import usual_reference
from allocbench.store.run import OnTrial, Row, Run, Value


def paired_with(old: Run, new: Run) -> Run:
    """Returns `old` with its rows named as `new`'s are, if each is one side of an allocator's
    trial. Any other run comes back as it is."""
    if {old.facts.on_trial, new.facts.on_trial} != {OnTrial.ALLOCATOR}:
        return old
    exponents = {
        (row.workload_hash, metric): value.cpu_exponent
        for row in new.rows
        for sample in row.samples
        for metric, value in sample.metrics.items()
        if value.reference != 1
    }
    usual = usual_reference(old.rows)

    def restated(row: Row, metric: str, value: Value) -> Value:
        """One allocator's call may enter the system where the other's doesn't. Their times then
        follow the CPU differently, and are compared at the speed that it usually had."""
        if value.reference == 1:
            return value
        exponent = exponents.get((row.workload_hash, metric), value.cpu_exponent)
        factor = (value.reference / usual) ** (exponent - value.cpu_exponent)
        return Value(value.value * factor, value.reference, exponent)

    def renamed(row: Row) -> Row:
        samples = [
            replace(each, metrics={k: restated(row, k, v) for k, v in each.metrics.items()})
            for each in row.samples
        ]
        return replace(row, allocator=new.facts.side, samples=samples)

    return replace(old, rows=[*map(renamed, old.rows)])
